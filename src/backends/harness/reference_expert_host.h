// The host's side of hosted experts, computed by the reference.
#pragma once

#include <algorithm>
#include <utility>

#include "backends/harness/comparison.h"

namespace ruddle::harness {

class ReferenceExpertHost final : public ExpertHost {
 public:
  // The backend's Program is the one op that will be asked for. Its buffers are overwritten.
  explicit ReferenceExpertHost(std::unique_ptr<Backend> reference) : reference_(std::move(reference)) {}

  void run(const Experts& op, int rows, float* in, float* choices, float* out) override {
    const size_t values = static_cast<size_t>(rows) * op.gate.columns;
    std::vector<float> own(choices, choices + rows * 2 * op.used);
    for (size_t i = 0; i < own.size(); ++i) {
      if (i / op.used % 2 == 0 && own[i] == kChoiceElsewhere) own[i] = own[i + op.used] = 0;
    }
    reference_->write_buffer(op.in, {in, values});
    reference_->write_buffer(op.choices, own);
    reference_->write_buffer(op.out, std::vector<float>(values));
    reference_->run(plain_step(rows));
    std::ranges::copy(reference_->read_buffer(op.out, rows), out);
  }

  void copy(std::span<const std::byte> from, std::byte* to) override { std::ranges::copy(from, to); }

 private:
  std::unique_ptr<Backend> reference_;
};

}  // namespace ruddle::harness
