#include "engine/adjustments.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace ruddle {

Adjustments::Adjustments(const Sampler& sampler, std::span<const Token> prompt)
    : sampler_(sampler),
      window_(sampler.has_penalties() ? sampler.penalty_window : 0),
      followed_(prompt.size()) {
  std::map<Token, LogitAdjustment> by_token;
  for (const auto& [token, bias] : sampler.logit_bias) by_token[token] = {token, 0, bias};
  for (const Token token : prompt.last(std::min(window_, prompt.size())))
    by_token.try_emplace(token, LogitAdjustment{token, 0, 0}).first->second.count += 1;
  for (const auto& [token, entry] : by_token) entries_.push_back(entry);
}

void Adjustments::follow(std::span<const Token> text) {
  for (; window_ > 0 && followed_ < text.size(); ++followed_) {
    count(text[followed_], 1, entries_);
    if (followed_ >= window_) count(text[followed_ - window_], -1, entries_);
  }
}

std::vector<LogitAdjustment> Adjustments::after(std::span<const Token> text,
                                                std::span<const Token> drafts) const {
  std::vector<LogitAdjustment> entries = entries_;
  if (window_ == 0) return entries;
  RUDDLE_INVARIANT(followed_ == text.size());
  const auto token_at = [&](size_t at) { return at < text.size() ? text[at] : drafts[at - text.size()]; };
  for (size_t at = text.size(); at < text.size() + drafts.size(); ++at) {
    count(token_at(at), 1, entries);
    if (at >= window_) count(token_at(at - window_), -1, entries);
  }
  return entries;
}

void Adjustments::count(Token token, int change, std::vector<LogitAdjustment>& entries) const {
  if (token < 0) return;
  auto entry = std::ranges::lower_bound(entries, token, {}, &LogitAdjustment::token);
  if (entry == entries.end() || entry->token != token) entry = entries.insert(entry, {token, 0, 0});
  entry->count += change;
  if (entry->count == 0 && !sampler_.logit_bias.contains(token)) entries.erase(entry);
}

}  // namespace ruddle
