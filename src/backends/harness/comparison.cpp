#include "backends/harness/comparison.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace ruddle::harness {

BackendPair::BackendPair(Trial& trial, const Program& program, const StepLimits& limits)
    : tested(trial.tested.load(program, limits)), reference(trial.reference.load(program, limits)) {}

void BackendPair::write_buffer(BufferId buffer, std::span<const float> values) const {
  tested->write_buffer(buffer, values);
  reference->write_buffer(buffer, values);
}

void BackendPair::run(const Step& step) const {
  tested->run(step);
  reference->run(step);
}

Step plain_step(int rows) {
  std::vector<PageId> pages(ceil_div(rows, kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  return {.tokens = std::vector<Token>(rows), .sequences = {{rows, 0, pages}}};
}

StepLimits plain_limits(int rows) {
  const int pages = ceil_div(rows, kPageTokens);
  return {.rows = rows, .pages = pages, .pages_per_sequence = pages};
}

Step::Sequence sequence_in(std::span<const PageId> pages, int first_position, int rows) {
  const auto needed = pages.first(ceil_div(first_position + rows, kPageTokens));
  return {rows, first_position, {needed.begin(), needed.end()}};
}

std::vector<float> share_of_size(std::span<const float> values, int span, float share) {
  std::vector<float> tolerances(values.size());
  for (size_t first = 0; first < values.size(); first += span) {
    double squares = 0;
    for (const double value : values.subspan(first, span)) squares += value * value;
    std::fill_n(&tolerances[first], span, static_cast<float>(share * std::sqrt(squares / span)));
  }
  return tolerances;
}

void expect_close(std::string_view what, std::span<const float> actual, std::span<const float> expected,
                  std::span<const float> tolerances, int width) {
  if (actual.size() != expected.size())
    fail("{} has {} values, expected {}", what, actual.size(), expected.size());
  size_t wrong = 0;
  size_t worst = 0;
  float worst_excess = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const float error = std::abs(actual[i] - expected[i]);
    if (error <= tolerances[i]) continue;
    ++wrong;
    const float excess = std::isnan(error) ? std::numeric_limits<float>::infinity() : error / tolerances[i];
    if (excess > worst_excess) {
      worst = i;
      worst_excess = excess;
    }
  }
  if (wrong == 0) return;
  fail("{} at row {}, column {} is {}, expected {} within {:.3g}; {} of {} values are wrong", what,
       worst / width, worst % width, actual[worst], expected[worst], tolerances[worst], wrong, actual.size());
}

void expect_equal(std::string_view what, std::span<const float> actual, std::span<const float> expected,
                  int width) {
  expect_close(what, actual, expected, std::vector<float>(expected.size()), width);
}

}  // namespace ruddle::harness
