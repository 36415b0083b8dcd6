// The CPU's side of experts that stay in host memory while a GPU runs the rest of their layer.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "ops/program.h"

namespace ruddle {

// In place of an expert's index in a row of choices: somebody else computes that one.
inline constexpr float kChoiceElsewhere = -1;

// How a GPU shares the work with the host.
struct HostingPolicy {
  std::optional<int>
      streamed_rows;  // A step of so many sends the experts to the card. 0 is never; empty, as measured.
  float swap_margin =
      2;  // The lead, in standard deviations of chance, by which an expert enters the card's cache.
};

// One thread uses it at a time.
class ExpertHost {
 public:
  virtual ~ExpertHost() = default;

  // out = what the op would add to its output. `in` and `out` are [rows][width], and `choices` is
  // [rows][2 * used].
  virtual void run(const Experts& op, int rows, float* in, float* choices, float* out) = 0;
  // With all threads, as one can't keep a GPU's link busy.
  virtual void copy(std::span<const std::byte> from, std::byte* to) = 0;
};

}  // namespace ruddle
