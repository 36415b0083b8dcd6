// hipsim-check OBJECT...: decodes every kernel of the code objects without running any, and lists the
// instructions that would stop the simulator.

#include <fstream>
#include <iterator>
#include <set>

#include "base/error.h"
#include "machine/kernel.h"

namespace ruddle::hipsim {
namespace {

bool check(const char* path) {
  std::ifstream file(path, std::ios::binary);
  const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
  if (bytes.size() < 64) fail("can't be read, or is too short for a code object");
  const auto object = std::make_shared<const CodeObject>(bytes.data());
  std::set<std::string> reasons;
  for (const KernelInfo& info : object->kernels) {
    for (const std::string& problem : Kernel(object, info, 0).undecodable_instructions()) {
      const bool is_new = reasons.insert(problem.substr(problem.rfind('`'))).second;
      if (is_new) fmt::print("{}: kernel {}: {}\n", path, info.name, problem);
    }
  }
  if (reasons.empty())
    fmt::print("{}: {} kernels for {} decode\n", path, object->kernels.size(), object->target->name);
  return reasons.empty();
}

}  // namespace
}  // namespace ruddle::hipsim

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: hipsim-check OBJECT...\n", stderr);
    return 2;
  }
  bool passed = true;
  for (int i = 1; i < argc; ++i) {
    try {
      passed &= ruddle::hipsim::check(argv[i]);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s: %s\n", argv[i], error.what());
      passed = false;
    }
  }
  return passed ? 0 : 1;
}
