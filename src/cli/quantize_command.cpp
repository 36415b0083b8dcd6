#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "convert/quantize_file.h"
#include "store/resolve.h"

namespace ruddle::cli {
namespace {

MixOptions::Override parse_override(std::string_view text) {
  const size_t sign = text.rfind('=');
  if (sign == std::string_view::npos || sign == 0) fail("'{}' is not NAME=TYPE, such as attn_v=q8_0", text);
  return {NamePattern(text.substr(0, sign), fmt::format("--tensor-type {}", text)),
          parse_tensor_type(text.substr(sign + 1))};
}

}  // namespace

void quantize_command(CommandLine& line) {
  std::string input, output, type, threads, importance;
  GgufOptions file;
  QuantizeOptions options;
  MixOptions& mixing = options.mixing;
  line.add("INPUT", input, "A GGUF file or any other model").required();
  line.add("OUTPUT", output, "The file to write; if left out, ggml-model-TYPE.gguf beside the input")
      .required();
  line.add("TYPE", type, type_mix_names());
  line.add("THREADS", threads, "By default one for each core");
  line.add("--imatrix", importance, "An importance matrix, which says whose errors matter most");
  line.add("--allow-requantize", options.allow_requantize, "Accept a source that is quantized already");
  line.add("--pure", mixing.pure, "Give every matrix the same type");
  line.add("--leave-output-tensor", mixing.leave_output, "Keep the output matrix as it is");
  line.add("--output-tensor-type", mixing.output_type, parse_tensor_type, "The output matrix's type");
  line.add("--token-embedding-type", mixing.embedding_type, parse_tensor_type, "The embedding table's type");
  line.add_handler(
      "--tensor-type", [&](std::string_view text) { mixing.overrides.push_back(parse_override(text)); },
      "REGEX=TYPE for the tensors whose names match; may be repeated");
  line.add_repeated("--override-kv", file.overrides, "Replace a metadata value: KEY=TYPE:VALUE");
  line.add("--split-max-size", options.shard_bytes, parse_bytes,
           "Write shards of at most this size, such as 48G");
  line.add("--dry-run", options.dry_run, "Show the size, and write nothing");
  line.add("-t,--threads", threads, "The same as THREADS");
  line.parse();

  // As in llama-quantize, the output may be left out.
  if (parse_type_mix(output) || type.empty()) {
    if (!type.empty()) threads = type;
    type = std::exchange(output, "");
  }
  const std::optional<TypeMix> mix = parse_type_mix(type);
  if (!mix) fail_usage("'{}' is not a type to quantize to; use {}", type, type_mix_names());
  options.mix = *mix;
  options.importance = importance;
  if (!threads.empty()) options.threads = IntWithin{0, 1024}(threads);

  const Gguf source(resolve_model(input), file);
  if (output.empty()) {
    // A model from a store has no folder that is the user's.
    const Path folder = std::filesystem::is_regular_file(input) ? Path(input).parent_path() : Path();
    output = (folder / fmt::format("ggml-model-{}.gguf", mix->name)).string();
  }
  for (const Path& path : quantize_file(source, output, options))
    log_info("wrote {} ({})", path.string(), format_bytes(std::filesystem::file_size(path)));
}

}  // namespace ruddle::cli
