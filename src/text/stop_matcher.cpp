#include "text/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace ruddle {

// One step of Knuth-Morris-Pratt: how much of the pattern is matched once `next` follows `length` of it.
size_t StopMatcher::Pattern::extend(size_t length, char next) const {
  while (length > 0 && text[length] != next) length = borders[length];
  return text[length] == next ? length + 1 : 0;
}

StopMatcher::StopMatcher(const std::vector<std::string>& stop_strings) {
  for (const std::string& text : stop_strings) {
    if (text.empty()) continue;
    Pattern pattern{text, std::vector<size_t>(text.size() + 1)};
    for (size_t i = 1; i < text.size(); ++i)
      pattern.borders[i + 1] = pattern.extend(pattern.borders[i], text[i]);
    patterns_.push_back(std::move(pattern));
  }
}

// The first stop string to be completed wins, so the result doesn't depend on how the text was cut up.
std::string StopMatcher::push(std::string_view text) {
  if (stopped()) return {};
  for (const char next : text) {
    held_ += next;
    for (Pattern& pattern : patterns_) {
      pattern.matched_length = pattern.extend(pattern.matched_length, next);
      const bool complete = pattern.matched_length == pattern.text.size();
      if (complete && (!matched_ || pattern.text.size() > matched_->size())) matched_ = pattern.text;
    }
    if (matched_) {
      held_.resize(held_.size() - matched_->size());
      return finish();
    }
  }
  size_t keep = 0;
  for (const Pattern& pattern : patterns_) keep = std::max(keep, pattern.matched_length);
  std::string safe = held_.substr(0, held_.size() - keep);
  held_.erase(0, safe.size());
  return safe;
}

std::string StopMatcher::finish() {
  for (Pattern& pattern : patterns_) pattern.matched_length = 0;
  return std::exchange(held_, {});
}

}  // namespace ruddle
