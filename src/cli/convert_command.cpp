#include "base/ascii.h"
#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "convert/convert.h"
#include "store/resolve.h"

namespace ruddle::cli {

void convert_command(CommandLine& line) {
  std::string source;
  std::string output;
  ConvertOptions options;
  const auto set_type = [&](std::string_view name) {
    options.type = parse_conversion_type(name);
    if (!options.type && ascii_uppercase(name) != "AUTO") {
      fail_usage("'{}' is not a type to convert to; use auto, {}", name, conversion_type_names());
    }
  };
  line.add("SOURCE", source, "A Hugging Face folder, or hf:owner/repo").required();
  line.add("-o,--output,--outfile", output, "The GGUF file to write").required();
  line.add_handler(
      "--type,--outtype", set_type,
      conversion_type_names() + ", or auto (the default): BF16 for a BF16 source, otherwise F16");
  line.add("-t,--threads", options.threads, IntWithin{1, 1024}, "Threads; by default one for each core");
  line.parse();
  if (output.empty()) fail_usage("-o is empty; name the GGUF file to write");

  const Checkpoint checkpoint = resolve_checkpoint(source);
  options.name = checkpoint.name;
  convert_checkpoint(checkpoint.folder, output, options);
  log_info("wrote {} ({})", output, format_bytes(std::filesystem::file_size(output)));
}

}  // namespace ruddle::cli
