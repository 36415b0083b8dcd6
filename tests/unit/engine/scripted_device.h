// A stand-in for a model on a device. Its cache holds the tokens themselves, so a wrong page, position or
// row changes what it predicts.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <set>

#include "ops/backend.h"

namespace ruddle {

// Answers for one output, given the tokens of its sequence up to its row.
using Script =
    std::function<StepResult::Output(const std::vector<Token>& context, const Step::Output& output)>;

class ScriptedBackend : public Backend {
 public:
  ScriptedBackend(const StepLimits& limits, Script script)
      : limits_(limits),
        script_(std::move(script)),
        cache_(static_cast<size_t>(limits.pages) * kPageTokens, -1) {}

  void submit(const Step& step) override {
    expect_within_limits(step);
    queue_.push_back(step);
    EXPECT_LE(queue_.size(), kStepsInFlight);
  }

  // Like a GPU, it leaves the work until later.
  StepResult collect() override {
    const Step step = queue_.front();
    queue_.pop_front();
    StepResult result;
    int row = 0;
    for (const Step::Sequence& sequence : step.sequences) {
      for (int position = sequence.first_position; position < sequence.first_position + sequence.rows;
           ++position) {
        const Token token = step.tokens.at(row);
        slot(sequence, position) = token >= 0 ? token : std::max(previous_.outputs.at(-1 - token).token, 0);
        const size_t next = result.outputs.size();
        if (next < step.outputs.size() && step.outputs[next].row == row) {
          result.outputs.push_back(script_(context(sequence, position), step.outputs[next]));
        }
        ++row;
      }
    }
    EXPECT_EQ(row, step.tokens.size());
    EXPECT_EQ(result.outputs.size(), step.outputs.size());
    return previous_ = result;
  }

  void write_buffer(BufferId, std::span<const float>) override { ADD_FAILURE(); }
  std::vector<float> read_buffer(BufferId, int) override { throw std::logic_error("there are no buffers"); }

 private:
  Token& slot(const Step::Sequence& sequence, int position) {
    return cache_.at(sequence.pages.at(position / kPageTokens) * kPageTokens + position % kPageTokens);
  }

  std::vector<Token> context(const Step::Sequence& sequence, int last_position) {
    std::vector<Token> tokens(last_position + 1);
    for (int position = 0; position <= last_position; ++position) tokens[position] = slot(sequence, position);
    return tokens;
  }

  void expect_within_limits(const Step& step) const {
    EXPECT_LE(step.tokens.size(), limits_.rows);
    EXPECT_LE(step.outputs.size(), limits_.outputs);
    EXPECT_LE(step.sequences.size(), limits_.sequences);
    size_t adjustments = 0;
    for (const Step::Output& output : step.outputs) adjustments += output.adjustments.size();
    EXPECT_LE(adjustments, limits_.adjustments);
    std::set<PageId> pages;
    for (const Step::Sequence& sequence : step.sequences) {
      EXPECT_GT(sequence.rows, 0);
      EXPECT_LE(sequence.pages.size(), limits_.pages_per_sequence);
      for (const PageId page : sequence.pages) EXPECT_TRUE(pages.insert(page).second);
    }
  }

  StepLimits limits_;
  Script script_;
  std::vector<Token> cache_;  // [page][position in it]
  std::deque<Step> queue_;
  StepResult previous_;
};

class ScriptedDevice : public Device {
 public:
  Script script;
  DeviceInfo description{DeviceInfo::Kind::kGpu, "hip:0", "Scripted", "gfx1100", 1 << 30, 1 << 30};
  uint64_t weights_bytes = 0;
  uint64_t token_bytes = 0;

  const DeviceInfo& info() const override { return description; }
  Footprint footprint(const Program&, const StepLimits& limits) const override {
    return {weights_bytes, token_bytes * limits.pages * kPageTokens, 0};
  }
  std::unique_ptr<Backend> load(const Program&, const StepLimits& limits) override {
    if (!script) throw std::runtime_error("nothing to load");
    return std::make_unique<ScriptedBackend>(limits, script);
  }
  double measure_read_bandwidth() override { return 0; }
};

}  // namespace ruddle
