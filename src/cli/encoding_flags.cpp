#include "cli/encoding_flags.h"

#include "base/log.h"
#include "base/units.h"

namespace ruddle::cli {
namespace {

MixOptions::Override parse_override(std::string_view text) {
  const size_t sign = text.rfind('=');
  if (sign == std::string_view::npos || sign == 0) fail("'{}' is not NAME=TYPE, such as attn_v=q8_0", text);
  return {NamePattern(text.substr(0, sign), fmt::format("--tensor-type {}", text)),
          parse_tensor_type(text.substr(sign + 1))};
}

}  // namespace

void add_encoding_flags(CommandLine& line, EncodingOptions& options) {
  MixOptions& mixing = options.mixing;
  line.add_handler(
      "--imatrix", [&options](std::string_view path) { options.importance = path; },
      "An importance matrix, which says whose errors matter most");
  line.add("--pure", mixing.pure, "Give every matrix the same type");
  line.add("--output-tensor-type", mixing.output_type, parse_tensor_type, "The output matrix's type");
  line.add("--token-embedding-type", mixing.embedding_type, parse_tensor_type, "The embedding table's type");
  line.add_handler(
      "--tensor-type", [&mixing](std::string_view text) { mixing.overrides.push_back(parse_override(text)); },
      "REGEX=TYPE for the tensors whose names match; may be repeated");
  line.add("--split-max-size", options.shard_bytes, parse_bytes,
           "Write shards of at most this size, such as 48G");
  line.add("--dry-run", options.dry_run, "Show the size, and write nothing");
  line.add("-t,--threads", options.threads, IntWithin{0, 1024}, "Threads; by default one for each core");
}

void log_written(std::span<const Path> files) {
  for (const Path& path : files)
    log_info("wrote {} ({})", path.string(), format_bytes(std::filesystem::file_size(path)));
}

}  // namespace ruddle::cli
