#include "text/grammar/char_set.h"

#include <algorithm>
#include <string>

#include "text/unicode.h"

namespace ruddle::grammar {
namespace {

constexpr char32_t kFirstSurrogate = 0xD800, kLastSurrogate = 0xDFFF;

// Splits the range until its bytes vary independently.
void add_spellings(char32_t first, char32_t last, std::vector<std::vector<ByteRange>>& spellings) {
  const auto split_after = [&](char32_t middle) {
    add_spellings(first, middle, spellings);
    add_spellings(middle + 1, last, spellings);
  };
  for (const char32_t last_of_its_length : {0x7F, 0x7FF, 0xFFFF}) {
    if (first <= last_of_its_length && last > last_of_its_length) return split_after(last_of_its_length);
  }
  for (const char32_t trailing : {0x3F, 0xFFF, 0x3FFFF}) {
    if (last < 0x80 || (first & ~trailing) == (last & ~trailing)) break;
    if ((first & trailing) != 0) return split_after(first | trailing);
    if ((last & trailing) != trailing) return split_after((last & ~trailing) - 1);
  }
  std::string low, high;
  append_utf8(low, first);
  append_utf8(high, last);
  std::vector<ByteRange>& spelling = spellings.emplace_back();
  for (size_t i = 0; i < low.size(); ++i)
    spelling.push_back({static_cast<uint8_t>(low[i]), static_cast<uint8_t>(high[i])});
}

}  // namespace

CharSet::CharSet(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  std::vector<Range> merged;
  for (const Range range : ranges) {
    if (!merged.empty() && range.first <= merged.back().last + 1) {
      merged.back().last = std::max(merged.back().last, range.last);
    } else {
      merged.push_back(range);
    }
  }
  for (const auto [first, last] : merged) {
    if (first < kFirstSurrogate) ranges_.push_back({first, std::min<char32_t>(last, kFirstSurrogate - 1)});
    if (last > kLastSurrogate) ranges_.push_back({std::max<char32_t>(first, kLastSurrogate + 1), last});
  }
}

CharSet CharSet::complement() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const auto [first, last] : ranges_) {
    if (first > next) gaps.push_back({next, first - 1});
    next = last + 1;
  }
  if (next <= kLast) gaps.push_back({next, kLast});
  return CharSet(std::move(gaps));
}

CharSet CharSet::without(const CharSet& other) const {
  std::vector<Range> outside = complement().ranges_;
  outside.insert(outside.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(outside)).complement();
}

bool CharSet::contains(char32_t code) const {
  const auto range = std::ranges::lower_bound(ranges_, code, {}, &Range::last);
  return range != ranges_.end() && range->first <= code;
}

std::vector<std::vector<ByteRange>> utf8_spellings(const CharSet& set) {
  std::vector<std::vector<ByteRange>> spellings;
  for (const auto [first, last] : set.ranges()) add_spellings(first, last, spellings);
  return spellings;
}

}  // namespace ruddle::grammar
