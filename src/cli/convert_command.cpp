#include <algorithm>

#include "base/ascii.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/encoding_flags.h"
#include "cli/verification.h"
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

// Empty for "auto".
std::vector<TypeMix> parse_mixes(std::string_view list) {
  std::vector<TypeMix> mixes;
  if (ascii_uppercase(list) == "AUTO") return mixes;
  for (const std::string& name : split_list(list)) {
    const std::optional<TypeMix> mix = parse_type_mix(name);
    if (!mix)
      fail_usage("'{}' is not a type to convert to; use auto, or a list from {}", name, type_mix_names());
    if (std::ranges::count(mixes, mix->name, &TypeMix::name) == 0) mixes.push_back(*mix);
  }
  return mixes;
}

Path with_type_in_name(Path path, const TypeMix& mix) {
  const Path stem = path.extension() == ".gguf" ? path.stem() : path.filename();
  return path.replace_filename(fmt::format("{}-{}.gguf", stem.string(), mix.name));
}

}  // namespace

void convert_command(CommandLine& line) {
  std::string source;
  std::string output;
  std::optional<std::string> lora;
  std::optional<std::string> base;
  ConvertOptions options;
  std::vector<TypeMix> mixes;
  bool verify = false;
  std::string verify_file;
  line.add("SOURCE", source, "A model or a LoRA adapter: a Hugging Face folder, or hf:owner/repo").required();
  line.add("-o,--output,--outfile", output, "The GGUF file to write").required();
  line.add(
      "--type,--outtype", mixes, parse_mixes,
      "auto (the default: BF16 for a BF16 source, otherwise F16), or one or more of " + type_mix_names());
  line.add_handler(
      "--lora",
      [&](std::string_view text) {
        if (lora) fail("{} is a second adapter; combine the two with PEFT first", text);
        lora = text;
      },
      "A PEFT adapter to merge: a folder, or hf:owner/repo");
  line.add("--base", base, "The base model, if SOURCE is an adapter; by default the one that it names");
  line.add("--verify", verify, "Then run the source and each result, and print their KL divergence");
  line.add("--verify-file", verify_file, "The same, on this text instead of a short built-in one");
  add_encoding_flags(line, options.encoding);
  line.parse();
  if (output.empty()) fail_usage("-o is empty; name the GGUF file to write");
  if (lora && base) fail_usage("with --lora, SOURCE is the base model; drop --base");
  const std::string verify_text = verify_file.empty() ? "" : read_text_file(verify_file);
  if (!verify_file.empty() && verify_text.empty())
    fail("{} is empty; give it a few hundred words", verify_file);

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

  std::vector<Path> results;
  for (size_t i = 0; i < std::max<size_t>(mixes.size(), 1); ++i) {
    if (!mixes.empty()) options.mix = mixes[i];
    const std::vector<Path> files = convert_checkpoint(
        checkpoint.folder, mixes.size() > 1 ? with_type_in_name(output, mixes[i]) : Path(output), options);
    log_written(files);
    if (!files.empty()) results.push_back(files.front());
  }
  if ((verify || !verify_file.empty()) && !results.empty())
    verify_conversions(checkpoint.folder, options, results, verify_text);
}

}  // namespace ruddle::cli
