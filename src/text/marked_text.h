#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle {

struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const ByteRange&) const = default;
};

// Text that remembers which of its bytes a user wrote, so that they are never read as control tokens.
class MarkedText {
 public:
  MarkedText() = default;
  explicit MarkedText(std::string text, bool from_user = false);

  const std::string& str() const { return text_; }
  size_t size() const { return text_.size(); }
  bool empty() const { return text_.empty(); }

  // Ascending, and no two touch.
  std::span<const ByteRange> user_ranges() const { return user_ranges_; }
  bool has_user_text() const { return !user_ranges_.empty(); }
  bool touches_user_text(ByteRange range) const;

  void append(std::string_view text, bool from_user = false);
  // `other` is not this text itself.
  void append(const MarkedText& other) { append(other, {0, other.size()}); }
  void append(const MarkedText& other, ByteRange range);
  MarkedText slice(ByteRange range) const;

 private:
  void mark(ByteRange range);

  std::string text_;
  std::vector<ByteRange> user_ranges_;
};

}  // namespace ruddle
