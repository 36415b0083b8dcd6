#pragma once

namespace ruddle {

// The largest number up to `most` that passes, where all below one that passes do too. `least` is the answer
// if none above it passes, and is never tried.
template <class Passes>
int largest_that(int least, int most, const Passes& passes) {
  while (least < most) {
    const int middle = most - (most - least) / 2;
    if (passes(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

}  // namespace ruddle
