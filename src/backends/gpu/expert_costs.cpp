#include "backends/gpu/expert_costs.h"

#include <algorithm>
#include <cmath>

#include "base/elapsed.h"
#include "base/units.h"

namespace ruddle::gpu {
namespace {

// More than a CPU's caches hold.
constexpr uint64_t kReadBytes = 512 * kMiB;
// About as many as share an expert where the choice is close.
constexpr int kSharingRows = 24;

// Runs rows that all choose the same experts.
class Trials {
 public:
  explicit Trials(ExpertHost& host) : host_(host) {}

  double seconds(const Experts& op, int first_expert, int rows) {
    in_.assign(static_cast<size_t>(rows) * op.gate.columns, 1.0F);
    out_.resize(in_.size());
    choices_.assign(static_cast<size_t>(rows) * 2 * op.used, 1.0F);
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < op.used; ++i)
        choices_[row * 2 * op.used + i] = static_cast<float>(first_expert + i);
    }
    return seconds_to([&] { host_.run(op, rows, in_.data(), choices_.data(), out_.data()); });
  }

  // Seconds a byte, over the layers' first `most_bytes`.
  double pass(std::span<const Experts* const> layers, uint64_t most_bytes, int rows) {
    double spent = 0;
    uint64_t bytes = 0;
    for (const Experts* op : layers) {
      for (int first = 0; first + op->used <= op->count && bytes < most_bytes; first += op->used) {
        spent += seconds(*op, first, rows);
        bytes += op->used * op->expert_bytes();
      }
    }
    return spent / static_cast<double>(bytes);
  }

 private:
  ExpertHost& host_;
  std::vector<float> in_;
  std::vector<float> choices_;
  std::vector<float> out_;
};

}  // namespace

double ExpertCosts::on_cpu(int rows, int experts, int used) const {
  const double share = 1.0 * used / experts;
  const double chosen = 1 - std::pow(1 - share, rows);
  return chosen * read + (rows * share - chosen) * multiply;
}

std::optional<int> ExpertCosts::break_even(int most_rows, int experts, int used) const {
  for (int rows = 1; rows <= most_rows; ++rows) {
    if (on_cpu(rows, experts, used) > send) return rows;
  }
  return std::nullopt;
}

ExpertCosts measure_cpu_costs(ExpertHost& host, std::span<const Experts* const> layers, int most_rows) {
  Trials trials(host);
  // The better of two, as the first may wait for the disk or touch fresh scratch memory.
  const auto best = [&](uint64_t bytes, int rows) {
    const double first = trials.pass(layers, bytes, rows);
    return std::min(first, trials.pass(layers, bytes, rows));
  };
  const double read = best(kReadBytes, 1);
  const int rows = std::min(kSharingRows, most_rows);
  if (rows == 1) return {.read = read};
  return {.read = read, .multiply = std::max(best(kReadBytes / 4, rows) - read, 0.0) / (rows - 1)};
}

}  // namespace ruddle::gpu
