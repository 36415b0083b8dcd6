// A HIP runtime for Windows programs under Wine. Those live in a Linux process, so each function only changes
// the calling convention and goes on to libhipsim.so. Built with HIPSIM_NO_DEVICE, it finds no card instead.
#include <windows.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

// Every HIP argument is an integer or a pointer, and none of the functions has more. Spare ones do no harm.
using Word = uint64_t;
#define HIPSIM_PARAMETERS \
  Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k
using LinuxFunction = Word(__attribute__((sysv_abi)) *)(HIPSIM_PARAMETERS);
using FindFunction = LinuxFunction(__attribute__((sysv_abi)) *)(const char*);

LinuxFunction find_function(const char* name) {
  char address[32] = {};
  if (GetEnvironmentVariableA("HIPSIM_BRIDGE", address, sizeof address) == 0) std::abort();
  return reinterpret_cast<FindFunction>(std::strtoull(address, nullptr, 10))(name);
}

bool finds_no_device([[maybe_unused]] const char* name) {
#ifdef HIPSIM_NO_DEVICE
  return std::strcmp(name, "hipInit") == 0;
#else
  return false;
#endif
}

}  // namespace

#define HIPSIM_FORWARD(name)                                      \
  extern "C" __declspec(dllexport) Word name(HIPSIM_PARAMETERS) { \
    constexpr Word kNoDevice = 100;                               \
    if (finds_no_device(#name)) return kNoDevice;                 \
    static const LinuxFunction kFunction = find_function(#name);  \
    return kFunction(a, b, c, d, e, f, g, h, i, j, k);            \
  }
#include "hip_functions.inc"

#ifdef HIPSIM_NEEDS_ANOTHER
extern "C" __declspec(dllimport) int hipAbsent();
extern "C" __declspec(dllexport) int hipNeedsAnother() { return hipAbsent(); }
#endif
