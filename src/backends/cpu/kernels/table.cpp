#include "backends/cpu/kernels/declarations.h"

namespace ruddle::cpu::RUDDLE_ISA {

#define RUDDLE_ENTRY(name) .name = (name),
const Kernels kKernels = {RUDDLE_CPU_KERNELS(RUDDLE_ENTRY)};
#undef RUDDLE_ENTRY

}  // namespace ruddle::cpu::RUDDLE_ISA
