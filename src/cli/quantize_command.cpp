#include "cli/commands.h"
#include "cli/encoding_flags.h"
#include "convert/quantize_file.h"
#include "store/resolve.h"

namespace ruddle::cli {

void quantize_command(CommandLine& line) {
  std::string input, output, type, threads;
  GgufOptions file;
  QuantizeOptions options;
  line.add("INPUT", input, "A GGUF file or any other model").required();
  line.add("OUTPUT", output, "The file to write; if left out, ggml-model-TYPE.gguf beside the input");
  line.add("TYPE", type, "Always needed: " + type_mix_names());
  line.add("THREADS", threads, "The same as -t");
  add_encoding_flags(line, options.encoding);
  line.add("--allow-requantize", options.allow_requantize, "Accept a source that is quantized already");
  line.add("--leave-output-tensor", options.encoding.mixing.leave_output, "Keep the output matrix as it is");
  line.add_repeated("--override-kv", file.overrides, "Replace a metadata value: KEY=TYPE:VALUE");
  line.parse();

  // As in llama-quantize, the output may be left out.
  if (parse_type_mix(output) || type.empty()) {
    if (!type.empty()) threads = type;
    type = std::exchange(output, "");
  }
  if (type.empty()) fail_usage("no type was given; use {}", type_mix_names());
  const std::optional<TypeMix> mix = parse_type_mix(type);
  if (!mix) fail_usage("'{}' is not a type to quantize to; use {}", type, type_mix_names());
  options.mix = *mix;
  if (!threads.empty()) options.encoding.threads = IntWithin{0, 1024}(threads);

  const Gguf source(resolve_model(input), file);
  if (output.empty()) {
    // A model from a store has no folder that is the user's.
    const Path folder = std::filesystem::is_regular_file(input) ? Path(input).parent_path() : Path();
    output = (folder / fmt::format("ggml-model-{}.gguf", mix->name)).string();
  }
  log_written(quantize_file(source, output, options));
}

}  // namespace ruddle::cli
