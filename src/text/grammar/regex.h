// JSON Schema's patterns: ECMAScript regular expressions over code points, as far as they are regular.
#pragma once

#include <string_view>
#include <vector>

#include "text/grammar/rules.h"

namespace ruddle::grammar {

struct Regex {
  // The last four exist only while a pattern is read.
  enum class Kind { kSequence, kChoice, kRepeat, kChars, kStart, kEnd, kAhead, kNotAhead };
  Kind kind = Kind::kSequence;
  std::vector<Regex> parts;
  CharSet chars;
  Counts counts;

  static Regex of(CharSet set) { return {.kind = Kind::kChars, .chars = std::move(set)}; }
  static Regex literal(std::string_view text);
  static Regex any_text(Counts length = {});
};

// A whole text must match the regex, or must not.
struct TextCondition {
  Regex regex;
  bool negated = false;
};

// The conditions on a text in which the pattern is found; each leading lookahead adds one. Throws
// Unsupported.
std::vector<TextCondition> parse_pattern(std::string_view pattern, Budget& budget);

}  // namespace ruddle::grammar
