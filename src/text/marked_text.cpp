#include "text/marked_text.h"

#include <algorithm>
#include <utility>

namespace ruddle {
namespace {

auto first_ending_after(std::span<const ByteRange> ranges, size_t offset) {
  return std::partition_point(ranges.begin(), ranges.end(),
                              [&](ByteRange range) { return range.end <= offset; });
}

}  // namespace

MarkedText::MarkedText(std::string text, bool from_user) : text_(std::move(text)) {
  if (from_user) mark({0, size()});
}

bool MarkedText::touches_user_text(ByteRange range) const {
  const auto ranges = user_ranges();
  const auto found = first_ending_after(ranges, range.begin);
  return found != ranges.end() && found->begin < range.end;
}

void MarkedText::append(std::string_view text, bool from_user) {
  if (from_user) mark({size(), size() + text.size()});
  text_ += text;
}

void MarkedText::append(const MarkedText& other, ByteRange range) {
  const auto ranges = other.user_ranges();
  for (auto it = first_ending_after(ranges, range.begin); it != ranges.end() && it->begin < range.end; ++it) {
    mark({size() + std::max(it->begin, range.begin) - range.begin,
          size() + std::min(it->end, range.end) - range.begin});
  }
  text_.append(other.text_, range.begin, range.end - range.begin);
}

MarkedText MarkedText::slice(ByteRange range) const {
  MarkedText part;
  part.append(*this, range);
  return part;
}

void MarkedText::mark(ByteRange range) {
  if (range.begin == range.end) return;
  if (!user_ranges_.empty() && user_ranges_.back().end == range.begin) {
    user_ranges_.back().end = range.end;
  } else {
    user_ranges_.push_back(range);
  }
}

}  // namespace ruddle
