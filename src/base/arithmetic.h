// Freestanding: GPU kernels include this too.
#pragma once

// Inlining is forced so that no copy built for one instruction set is linked into code for another.
#define RUDDLE_INLINE [[gnu::always_inline]] inline

namespace ruddle {

template <class T, class U>
RUDDLE_INLINE constexpr T ceil_div(T value, U divisor) {
  return (value + static_cast<T>(divisor) - 1) / static_cast<T>(divisor);
}

template <class T, class U>
RUDDLE_INLINE constexpr T round_up(T value, U multiple) {
  return ceil_div(value, multiple) * static_cast<T>(multiple);
}

}  // namespace ruddle
