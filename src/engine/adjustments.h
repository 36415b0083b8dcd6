#pragma once

#include <span>
#include <vector>

#include "engine/request.h"

namespace ruddle {

// A sequence's logit bias, and how often each token occurs in its penalty window. The counts slide along with
// the text, so a draw's work doesn't grow with the window. The sampler must outlive this.
class Adjustments {
 public:
  Adjustments(const Sampler& sampler, std::span<const Token> prompt);

  // `text` has only grown since the last call.
  void follow(std::span<const Token> text);
  // For the draw after the text that was followed and these drafts, in order of token. A draft that is still
  // on the device has its place in the window, but the sampler does the counting.
  std::vector<LogitAdjustment> after(std::span<const Token> text, std::span<const Token> drafts) const;

 private:
  void count(Token token, int change, std::vector<LogitAdjustment>& entries) const;

  const Sampler& sampler_;
  const size_t window_;
  size_t followed_;
  std::vector<LogitAdjustment> entries_;  // In order of token.
};

}  // namespace ruddle
