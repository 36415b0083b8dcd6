#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>

#include "base/units.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "formats/metadata_json.h"
#include "formats/tensor_types.h"
#include "models/model.h"
#include "store/resolve.h"

namespace ruddle::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string_view type_name(const GgufTensor& tensor) { return find_tensor_type(tensor.type_id)->name; }

struct Totals {
  size_t tensors = 0;
  uint64_t elements = 0;
  uint64_t bytes = 0;

  void add(const GgufTensor& tensor) {
    ++tensors;
    elements += tensor.elements();
    bytes += tensor.data.size();
  }

  std::string text() const {
    return fmt::format("{} tensors, {} parameters, {}, {:.2f} bits each", tensors,
                       format_parameter_count(elements), format_bytes(bytes), 8.0 * bytes / elements);
  }
};

// The file may be sound and still be one that Ruddle can't run.
struct Verdict {
  bool runs = false;
  std::string text;  // The model's description, or the reason.
};

Verdict judge(const Path& path) {
  try {
    return {true, Model(Gguf(path), Model::Use::kPlanning).info().description};
  } catch (const Error& error) {
    return {false, error.what()};
  }
}

void print_summary(const Gguf& gguf, const Verdict& verdict) {
  for (const MappedFile& file : gguf.files()) {
    fmt::print("file     {} (GGUF version {}, {})\n", file.path().string(), gguf.version(),
               format_bytes(file.bytes().size()));
  }
  fmt::print("model    {}{}\n", verdict.runs ? "" : "can't run: ", verdict.text);
  Totals all;
  std::map<std::string_view, Totals> by_type;
  for (const GgufTensor& tensor : gguf.tensors()) {
    all.add(tensor);
    by_type[type_name(tensor)].add(tensor);
  }
  if (all.tensors > 0) fmt::print("weights  {}\n", all.text());
  for (const auto& [name, totals] : by_type) fmt::print("  {:<7}{}\n", name, totals.text());
}

void print_metadata(const Metadata& metadata) {
  fmt::print("\n");
  for (const auto& [key, value] : metadata.entries()) {
    fmt::print("{:<42} {:<14} {}\n", printable(key), value.type_name(), value.summary());
  }
}

void print_tensors(const Gguf& gguf) {
  fmt::print("\n");
  for (const GgufTensor& tensor : gguf.tensors()) {
    fmt::print("{:<42} {:<8} {:<20} {:>10}\n", printable(tensor.name), type_name(tensor),
               fmt::to_string(fmt::join(tensor.shape, " x ")), format_bytes(tensor.data.size()));
  }
}

void print_json(const Gguf& gguf, const Verdict& verdict) {
  Json json = {{"version", gguf.version()},
               {"runs", verdict.runs},
               {verdict.runs ? "description" : "reason", verdict.text},
               {"files", Json::array()},
               {"metadata", Json::object()},
               {"tensors", Json::array()}};
  for (const MappedFile& file : gguf.files()) json["files"].push_back(file.path().string());
  for (const auto& [key, value] : gguf.metadata().entries()) json["metadata"][key] = metadata_json(value);
  for (const GgufTensor& tensor : gguf.tensors()) {
    json["tensors"].push_back({{"name", tensor.name},
                               {"type", type_name(tensor)},
                               {"shape", tensor.shape},
                               {"bytes", tensor.data.size()}});
  }
  print_indented(json);
}

}  // namespace

void inspect_command(CommandLine& line) {
  std::string model;
  bool list_tensors = false;
  bool as_json = false;
  line.add_model(model);
  line.add("--tensors", list_tensors, "List each tensor too");
  line.add("--json", as_json, "Print everything, with whole arrays and strings, as JSON");
  line.parse();

  const Path path = resolve_model(model);
  const Gguf gguf(path);
  const Verdict verdict = judge(path);
  if (as_json) return print_json(gguf, verdict);
  print_summary(gguf, verdict);
  print_metadata(gguf.metadata());
  if (list_tensors) print_tensors(gguf);
}

}  // namespace ruddle::cli
