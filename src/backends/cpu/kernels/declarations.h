// The members of Kernels, which describes them, as this instruction set's functions.
#pragma once

#include <type_traits>

#include "backends/cpu/kernels.h"

#define RUDDLE_CPU_KERNELS(X)                                                                           \
  X(rms_norm)                                                                                           \
  X(quantize)                                                                                           \
  X(multiply_few)                                                                                       \
  X(multiply_many)                                                                                      \
  X(store_products)                                                                                     \
  X(store_gated) X(rotate) X(store_in_page) X(attend) X(chunk_maxima) X(softmax_weights) X(weight_from) \
      X(draw_uniforms) X(sum_words)

namespace ruddle::cpu::RUDDLE_ISA {

#define RUDDLE_DECLARE(name) std::remove_pointer_t<decltype(Kernels::name)>(name);
RUDDLE_CPU_KERNELS(RUDDLE_DECLARE)
#undef RUDDLE_DECLARE

}  // namespace ruddle::cpu::RUDDLE_ISA
