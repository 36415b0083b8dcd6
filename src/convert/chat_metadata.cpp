#include "convert/chat_metadata.h"

#include <algorithm>
#include <limits>
#include <map>

#include "formats/json_value.h"

namespace ruddle {
namespace {

using Templates = std::map<std::string, std::string>;  // By name.

Templates templates_in_files(const Path& folder) {
  Templates templates;
  std::error_code error;
  if (const Path main = folder / "chat_template.jinja"; std::filesystem::exists(main, error)) {
    templates["default"] = read_text_file(main);
  }
  for (const auto& entry : std::filesystem::directory_iterator(folder / kExtraTemplatesFolder, error)) {
    if (entry.path().extension() == ".jinja") templates[entry.path().stem().string()] = read_text_file(entry);
  }
  return templates;
}

Templates templates_in_json(const Path& path) {
  const JsonValue value = JsonValue::read_if_present(path)["chat_template"];
  if (value.is_string()) return {{"default", value.string()}};
  Templates templates;
  for (const JsonValue& item : value.items()) templates[item["name"].string()] = item["template"].string();
  return templates;
}

}  // namespace

void add_chat_templates(const Path& folder, Metadata& metadata) {
  Templates templates = templates_in_files(folder);
  if (templates.empty()) templates = templates_in_json(folder / "tokenizer_config.json");
  if (templates.empty()) templates = templates_in_json(folder / "chat_template.json");
  MetadataValue::Strings other_names;
  for (const auto& [name, source] : templates) {
    metadata.set("tokenizer.chat_template" + (name == "default" ? "" : '.' + name),
                 MetadataValue::string(source));
    if (name != "default") other_names.push_back(name);
  }
  if (!other_names.empty()) metadata.set("tokenizer.chat_templates", MetadataValue::strings(other_names));
}

void add_sampling_defaults(const Path& folder, Metadata& metadata) {
  const JsonValue config = JsonValue::read_if_present(folder / "generation_config.json");
  const auto copy_real = [&](std::string_view from, const char* to) {
    if (config[from]) metadata.set(to, MetadataValue::real(config[from].real()));
  };
  copy_real("temperature", "general.sampling.temp");
  copy_real("top_p", "general.sampling.top_p");
  copy_real("min_p", "general.sampling.min_p");
  copy_real("repetition_penalty", "general.sampling.penalty_repeat");
  if (config["top_k"]) {
    const auto top_k = std::clamp<int64_t>(config["top_k"].integer(), 0, std::numeric_limits<int32_t>::max());
    metadata.set("general.sampling.top_k", MetadataValue::integer(top_k, ValueType::kInt32));
  }
  if (!config["do_sample"].boolean(true)) metadata.set("general.sampling.temp", MetadataValue::real(0));
}

}  // namespace ruddle
