#pragma once

#include <cmath>
#include <cstdint>

namespace ruddle::cli {

// A running mean with its spread, by Welford's method.
class Mean {
 public:
  void add(double sample) {
    const double change = sample - mean_;
    mean_ += change / static_cast<double>(++count_);
    squares_ += change * (sample - mean_);
  }

  double value() const { return mean_; }
  // Of the samples.
  double deviation() const { return count_ > 1 ? std::sqrt(squares_ / static_cast<double>(count_ - 1)) : 0; }
  // Of the mean.
  double standard_error() const {
    return count_ > 1 ? deviation() / std::sqrt(static_cast<double>(count_)) : 0;
  }

 private:
  int64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

}  // namespace ruddle::cli
