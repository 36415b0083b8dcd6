// Running one Program on two devices, and judging the difference.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/harness/checks.h"

namespace ruddle::harness {

struct BackendPair {
  BackendPair(Trial& trial, const Program& program, const StepLimits& limits);
  BackendPair(std::unique_ptr<Backend> tested_backend, std::unique_ptr<Backend> reference_backend)
      : tested(std::move(tested_backend)), reference(std::move(reference_backend)) {}

  void write_buffer(BufferId buffer, std::span<const float> values) const;
  void run(const Step& step) const;

  std::unique_ptr<Backend> tested;
  std::unique_ptr<Backend> reference;
};

// A step of one new sequence with token 0 in every row, and limits that just hold it.
Step plain_step(int rows);
StepLimits plain_limits(int rows);

// A sequence of `rows` new positions that lists only as many of `pages` as it needs.
Step::Sequence sequence_in(std::span<const PageId> pages, int first_position, int rows);

// For each value, `share` of the root mean square of the run of `span` values that it lies in.
std::vector<float> share_of_size(std::span<const float> values, int span, float share);

// All are [rows][width]. Fails naming the value that is furthest out, measured in its tolerance.
void expect_close(std::string_view what, std::span<const float> actual, std::span<const float> expected,
                  std::span<const float> tolerances, int width);
void expect_equal(std::string_view what, std::span<const float> actual, std::span<const float> expected,
                  int width);

}  // namespace ruddle::harness
