#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/adjustments.h"
#include "engine/reply_writer.h"
#include "ops/backend.h"

namespace ruddle {

// One request on its way through the engine: which of its rows come next, and what their results mean.
class Sequence {
 public:
  // Its part of one step.
  struct Slice {
    int end_position = 0;
    int first_output = 0;
    int outputs = 0;
    bool samples = false;  // The last output does.
    // Tentative rows after end_position, each with one more output.
    std::vector<Token> drafts;
    int usable_drafts = 0;  // Those whose draws count. The grammar may have no mask for the others.
  };

  // The request must be valid and its prompt within the context.
  Sequence(Request request, int context, const Tokenizer* tokenizer, std::shared_ptr<EventQueue> events);
  Sequence(const Sequence&) = delete;

  const Request& request() const { return request_; }
  ReplyWriter& reply() { return reply_; }
  const std::vector<Token>& tokens() const { return reply_.tokens(); }
  int most_adjustments(int vocabulary_size) const {
    return request_.sampler.most_adjustments(prompt_size_ + max_tokens_, vocabulary_size);
  }
  // The tokens that need not be evaluated if the cache has them.
  std::span<const Token> reusable_tokens() const;
  // Those whose pages are worth keeping.
  std::span<const Token> shared_tokens() const;
  // Its logits were NaN, so what its pages hold must not be reused.
  bool broken() const { return broken_; }
  // This one is about to compute a page or checkpoint that the other could reuse.
  bool leads(const Sequence& other, const PrefixCache& cache) const;

  // Takes pages for the tokens so far. False if that wouldn't leave enough to spare.
  bool start(PrefixCache& cache, int spare_pages);
  void settle(PrefixCache& cache) { cache.settle(table_, reply_.tokens()); }
  // False if the next row needs a page and there is none.
  bool grow(PrefixCache& cache) { return cache.grow(table_, known_positions()); }
  // It may start again later, once none of its steps is in flight.
  void release(PrefixCache& cache);

  int depth() const { return table_.filled; }
  // Those that could go into a step now.
  int rows_left() const { return table_.rows_to_repair + known_positions() - table_.filled; }
  bool is_decoding() const { return table_.filled >= prompt_size_ && rows_left() <= 1; }
  // Adds up to `most_rows` within `room`, and takes them out of it. The only step still in flight, if any,
  // must be the one before this.
  std::optional<Slice> append_to(Step& step, PrefixCache& cache, StepLimits& room, int most_rows);
  bool needs_mask(const Slice& slice) const { return slice.samples && request_.grammar; }
  // Once the results of all earlier steps have been accepted.
  void add_masks(Step& step, Slice& slice);
  void accept(const Slice& slice, const StepResult& result, PrefixCache& cache);

  // Speculation. As many drafts as the reply's length allows.
  int most_drafts() const {
    return std::max(prompt_size_ + max_tokens_ - static_cast<int>(tokens().size()) - 1, 0);
  }
  // The most that a draw after some drafts can have.
  int adjustments_of_draft() const;
  // The draw that follows the reply and these tokens, of which the last may still be on the device.
  Step::Output draw_after(std::span<const Token> drafts) const;
  // The next three are for a sequence that decodes, and has no step in flight. This returns how many fit.
  int make_room_for_drafts(PrefixCache& cache, int most);
  // For the prediction head's guess after so many others. Empty if the cache has no room.
  std::optional<Step::Sequence> head_row(PrefixCache& cache, int guesses);
  // For its next slice, which must have room for their rows and outputs.
  void propose(std::vector<Token> drafts) { drafts_ = std::move(drafts); }

 private:
  int known_positions() const;
  bool scores_after(int position) const;
  bool samples_after(int position) const;
  bool gives_next_token(const Slice& slice) const;
  Step::Output output_after(int position) const;
  void append_drafts(Step& step, const PrefixCache& cache, Slice& slice);
  void accept_tokens(const Slice& slice, std::span<const StepResult::Output> outputs);
  void accept_logits(int position, std::span<const float> logits);
  void accept_token(int position, const StepResult::Output& output);
  [[noreturn]] void fail_on_broken_logits(int position);

  const Request request_;
  const int prompt_size_;
  const int max_tokens_;
  ReplyWriter reply_;
  Adjustments adjustments_;

  PageTable table_;
  int next_scored_;          // The first position whose logits are still owed.
  int sampling_output_ = 0;  // Which output of its step samples the next token.
  // The page at which it first began without exact copies, or else 0. Starting again keeps to that, so that
  // every token sees what it saw before.
  std::optional<int> page_without_window_;
  bool broken_ = false;
  std::vector<Token> drafts_;
};

}  // namespace ruddle
