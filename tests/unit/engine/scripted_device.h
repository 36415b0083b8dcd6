// A stand-in for a model on a device. Its cache holds the tokens themselves, so a wrong page, position or
// row changes what it predicts.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <deque>
#include <functional>
#include <optional>
#include <utility>

#include "ops/backend.h"

namespace ruddle {

// Answers for one output, given the tokens of its sequence up to its row.
using Script =
    std::function<StepResult::Output(const std::vector<Token>& context, const Step::Output& output)>;

class ScriptedBackend : public Backend {
 public:
  // Outputs that depend on a row which lacked one of the exact pages that its position calls for.
  int blurred_outputs = 0;
  std::string layout = "scripted";

  ScriptedBackend(const StepLimits& limits, Script script)
      : limits_(limits), script_(std::move(script)), main_(limits.pages), exact_(limits.exact_pages) {}

  void start_early(const Step& step) override { announced_ = step.tokens; }

  void submit(const Step& step) override {
    EXPECT_EQ(std::exchange(announced_, std::nullopt).value_or(step.tokens), step.tokens);
    expect_within_limits(step);
    queue_.push_back(step);
    EXPECT_LE(queue_.size() + results_.size(), kStepsInFlight);
  }

  // Like a GPU, it leaves the work until later.
  StepResult collect() override {
    if (results_.empty()) run_oldest();
    StepResult result = std::move(results_.front());
    results_.pop_front();
    return result;
  }

  std::string page_layout() const override { return layout; }
  size_t page_bytes(PagePoolKind) const override { return sizeof(Page); }
  void read_page(PagePoolKind pool, PageId page, std::span<std::byte> bytes) override {
    ASSERT_EQ(bytes.size(), sizeof(Page));
    std::memcpy(bytes.data(), &settled_page(pool, page), sizeof(Page));
  }
  void write_page(PagePoolKind pool, PageId page, std::span<const std::byte> bytes) override {
    ASSERT_EQ(bytes.size(), sizeof(Page));
    std::memcpy(&settled_page(pool, page), bytes.data(), sizeof(Page));
  }

  void write_buffer(BufferId, std::span<const float>) override { ADD_FAILURE(); }
  std::vector<float> read_buffer(BufferId, int) override { throw std::logic_error("there are no buffers"); }

 private:
  struct Slot {
    Token token = -1;
    uint32_t history = 0;  // A hash of the tokens up to here.
    int blurred = 0;
  };
  struct Page {
    Slot slots[kPageTokens];
  };

  static uint32_t history_after(uint32_t history, Token token) { return history * 1000003 + token + 1; }

  Page& settled_page(PagePoolKind pool, PageId page) {
    while (!queue_.empty()) run_oldest();
    return (pool == PagePoolKind::kMain ? main_ : exact_).at(page);
  }

  Slot& slot(const Step::Sequence& sequence, int position) {
    return main_.at(sequence.pages.at(position / kPageTokens)).slots[position % kPageTokens];
  }

  void run_oldest() {
    const Step step = std::move(queue_.front());
    queue_.pop_front();
    StepResult result;
    int row = 0;
    for (const Step::Sequence& sequence : step.sequences) {
      for (int position = sequence.first_position; position < sequence.first_position + sequence.rows;
           ++position, ++row) {
        const Token token = step.tokens.at(row);
        const bool whole_window = write(
            sequence, position, token >= 0 ? token : std::max(previous_.outputs.at(-1 - token).token, 0));
        const size_t next = result.outputs.size();
        if (next == step.outputs.size() || step.outputs[next].row != row) continue;
        EXPECT_TRUE(whole_window) << "at position " << position;
        blurred_outputs += slot(sequence, position).blurred;
        result.outputs.push_back(script_(context(sequence, position), step.outputs[next]));
      }
    }
    EXPECT_EQ(row, step.tokens.size());
    EXPECT_EQ(result.outputs.size(), step.outputs.size());
    results_.push_back(previous_ = result);
  }

  // False if the row lacks an exact page.
  bool write(const Step::Sequence& sequence, int position, Token token) {
    const Slot before = position > 0 ? slot(sequence, position - 1) : Slot();
    Slot& written = slot(sequence, position) = {token, history_after(before.history, token), before.blurred};
    if (exact_.empty()) return true;

    const int own_page = position / kPageTokens;
    exact_.at(sequence.exact_copy_of(own_page)).slots[position % kPageTokens] = written;
    EXPECT_NE(sequence.exact_first_page, kNoPage);
    bool whole_window = true;
    for (int page = 0; page <= own_page; page = std::max(page + 1, own_page + 1 - kRecentPages)) {
      if (!sequence.sees_exact_copy(position, page)) {
        whole_window = false;
        continue;
      }
      const Page& copy = exact_.at(sequence.exact_copy_of(page));
      for (const int i : {0, page == own_page ? position % kPageTokens / 2 : kPageTokens - 1}) {
        EXPECT_EQ(copy.slots[i].history, slot(sequence, page * kPageTokens + i).history);
      }
    }
    if (!whole_window) written.blurred = 1;
    return whole_window;
  }

  std::vector<Token> context(const Step::Sequence& sequence, int last_position) {
    std::vector<Token> tokens(last_position + 1);
    uint32_t history = 0;
    int strays = 0;
    for (int position = 0; position <= last_position; ++position) {
      const Slot& cached = slot(sequence, position);
      tokens[position] = cached.token;
      history = history_after(history, cached.token);
      strays += history != cached.history;
    }
    EXPECT_EQ(strays, 0) << "positions were computed after other tokens";
    return tokens;
  }

  void expect_within_limits(const Step& step) const {
    EXPECT_LE(step.tokens.size(), limits_.rows);
    EXPECT_LE(step.outputs.size(), limits_.outputs);
    EXPECT_LE(step.sequences.size(), limits_.sequences);
    size_t adjustments = 0;
    for (const Step::Output& output : step.outputs) adjustments += output.adjustments.size();
    EXPECT_LE(adjustments, limits_.adjustments);

    std::vector<int> users(limits_.pages);
    for (const Step::Sequence& sequence : step.sequences) {
      EXPECT_GT(sequence.rows, 0);
      EXPECT_LE(sequence.pages.size(), limits_.pages_per_sequence);
      for (const PageId page : sequence.pages) ++users.at(page);
    }
    for (const Step::Sequence& sequence : step.sequences) {
      for (size_t page = sequence.first_position / kPageTokens; page < sequence.pages.size(); ++page) {
        EXPECT_EQ(users[sequence.pages[page]], 1) << "a shared page is written";
      }
    }
  }

  StepLimits limits_;
  Script script_;
  std::vector<Page> main_;
  std::vector<Page> exact_;
  std::optional<std::vector<Token>> announced_;
  std::deque<Step> queue_;
  std::deque<StepResult> results_;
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
