#include <algorithm>

#include "base/ascii.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "convert/convert.h"
#include "models/adapter.h"
#include "store/resolve.h"

namespace ruddle::cli {
namespace {

// As a SOURCE. PEFT records what the trainer loaded: a path on that machine, or a name on the hub.
std::string base_of(const Path& adapter) {
  const JsonValue recorded = JsonValue::read(adapter / kAdapterConfigFile)["base_model_name_or_path"];
  std::string name = recorded.string("");
  if (std::error_code error; std::filesystem::is_directory(name, error)) return name;
  if (std::ranges::count(name, '/') != 1 || name.starts_with('/') || name.starts_with('.'))
    recorded.reject(", which is no folder here; name the base model with --base");
  for (const std::string_view ending : {"-UNSLOTH-BNB-4BIT", "-BNB-4BIT", "-BNB-8BIT"}) {
    if (!ascii_uppercase(name).ends_with(ending)) continue;
    recorded.reject(
        fmt::format(", whose quantized weights don't convert; name its 16-bit original, likely --base hf:{}",
                    printable(name.substr(0, name.size() - ending.size()))));
  }
  log_info("the adapter's base is hf:{}", printable(name));
  return "hf:" + name;
}

}  // namespace

void convert_command(CommandLine& line) {
  std::string source;
  std::string output;
  std::optional<std::string> lora;
  std::optional<std::string> base;
  ConvertOptions options;
  const auto set_type = [&](std::string_view name) {
    options.type = parse_conversion_type(name);
    if (!options.type && ascii_uppercase(name) != "AUTO") {
      fail_usage("'{}' is not a type to convert to; use auto, {}", name, conversion_type_names());
    }
  };
  line.add("SOURCE", source, "A model or a LoRA adapter: a Hugging Face folder, or hf:owner/repo").required();
  line.add("-o,--output,--outfile", output, "The GGUF file to write").required();
  line.add_handler(
      "--type,--outtype", set_type,
      conversion_type_names() + ", or auto (the default): BF16 for a BF16 source, otherwise F16");
  line.add_handler(
      "--lora",
      [&](std::string_view text) {
        if (lora) fail("{} is a second adapter; combine the two with PEFT first", text);
        lora = text;
      },
      "A PEFT adapter to merge: a folder, or hf:owner/repo");
  line.add("--base", base, "The base model, if SOURCE is an adapter; by default the one that it names");
  line.add("-t,--threads", options.threads, IntWithin{1, 1024}, "Threads; by default one for each core");
  line.parse();
  if (output.empty()) fail_usage("-o is empty; name the GGUF file to write");
  if (lora && base) fail_usage("with --lora, SOURCE is the base model; drop --base");

  Checkpoint checkpoint = lora ? resolve_adapter(*lora) : resolve_checkpoint(source);
  options.name = checkpoint.name;
  if (lora || holds_only_adapter(checkpoint.folder)) {
    options.adapter = checkpoint.folder;
    const Adapter checked(options.adapter);  // Refuse it before fetching gigabytes.
    if (!lora) source = base ? *base : base_of(options.adapter);
    checkpoint = resolve_checkpoint(source);
  } else if (base) {
    fail_usage("--base is for a SOURCE that holds only an adapter, and {} doesn't; drop it", source);
  }
  convert_checkpoint(checkpoint.folder, output, options);
  log_info("wrote {} ({})", output, format_bytes(std::filesystem::file_size(output)));
}

}  // namespace ruddle::cli
