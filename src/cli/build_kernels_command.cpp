#include "backends/gpu/kernel_compiler.h"
#include "backends/gpu/kernels/targets.h"
#include "backends/gpu/local_kernels.h"
#include "cli/commands.h"

namespace ruddle::cli {
namespace {

// HIP and rocminfo add features, as in gfx90a:sramecc+:xnack-. Code built without any runs with all.
std::string read_target(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(':'));
  if (!gpu::is_amd_target(name))
    fail_usage("'{}' is not an AMD target such as gfx936; `ruddle doctor` shows your card's", text);
  return std::string(name);
}

std::string read_row(std::string_view text) {
  std::string name = read_target(text);
  if (gpu::find_target(name.c_str()) == nullptr)
    fail_usage("'{}' is not a target that Ruddle knows, such as gfx900, gfx906 or gfx1201", text);
  return name;
}

}  // namespace

void build_kernels_command(CommandLine& line) {
  std::string target;
  std::optional<std::string> row;
  std::optional<std::string> compiler;
  line.add("--target", target, read_target, "The card's target, such as gfx936").required();
  line.add("--compiler", compiler,
           "The vendor's clang++; by default found through ROCM_PATH, HIP_PATH, /opt/rocm and /opt/dtk");
  line.add("--like", row, read_row,
           "A known target with the same wave size and instructions; by default one of the same generation");
  line.parse();

  if (!row) row = gpu::default_row_for(target);
  if (!row) {
    fail_usage(
        "Ruddle knows no target of {}'s generation; name the closest with --like: gfx900 (waves of 64) and "
        "gfx1010 (waves of 32) ask the least of a card",
        target);
  }
  fmt::print("{}\n", gpu::build_local_kernels({target, *row, compiler}).string());
}

}  // namespace ruddle::cli
