#pragma once

#include <compare>
#include <cstdint>
#include <vector>

namespace ruddle::grammar {

// Unicode scalar values: never a surrogate, so every member has a UTF-8 spelling.
class CharSet {
 public:
  static constexpr char32_t kLast = 0x10FFFF;
  struct Range {
    char32_t first;
    char32_t last;
    auto operator<=>(const Range&) const = default;
  };

  CharSet() = default;
  // In any order; they may overlap.
  explicit CharSet(std::vector<Range> ranges);
  static CharSet of(char32_t first, char32_t last) { return CharSet(std::vector<Range>{{first, last}}); }
  static CharSet of(char32_t code) { return of(code, code); }
  static CharSet all() { return of(0, kLast); }

  CharSet complement() const;
  CharSet without(const CharSet& other) const;
  bool contains(char32_t code) const;
  // Rising, with gaps between them.
  const std::vector<Range>& ranges() const { return ranges_; }
  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<Range> ranges_;
};

struct ByteRange {
  uint8_t first;
  uint8_t last;
};

// The members' UTF-8 spellings, as sequences that each take one byte from each of their ranges.
std::vector<std::vector<ByteRange>> utf8_spellings(const CharSet& set);

}  // namespace ruddle::grammar
