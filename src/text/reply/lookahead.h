#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ruddle {

inline constexpr std::string_view kSpace = " \t\r\n";

inline bool is_space(char c) { return kSpace.find(c) != std::string_view::npos; }

// Follows a JSON object, array or string byte by byte, far enough to tell where it ends.
class JsonExtent {
 public:
  void push(char c);
  // Also appends the byte to `json`, escaped if it is a line break or the like in a string. Models often
  // write those as they are, which JSON forbids.
  void copy(char c, std::string& json);
  int depth() const { return depth_; }
  bool in_string() const { return in_string_; }
  bool closed() const { return depth_ == 0 && !in_string_; }

 private:
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

// Reads text of which more may still come. Once any answer has depended on where the text ends, starved() is
// true; the caller then discards what it concluded and asks again with more text. That makes its results the
// same wherever the text was cut. Each read skips white space first, and one that fails doesn't move.
class Lookahead {
 public:
  Lookahead(std::string_view text, bool complete) : text_(text), complete_(complete) {}

  bool starved() const { return starved_; }
  size_t position() const { return position_; }
  void rewind(size_t position) { position_ = position; }

  bool at_end();
  bool sees(std::string_view literal);
  bool take(std::string_view literal);
  // A tool's name or an id, which may be empty.
  std::string_view take_word();
  // A short text on one line, and then `terminator`.
  std::optional<std::string_view> take_until(std::string_view terminator);
  // A string with its quotes, an object, an array or a word such as null.
  std::optional<std::string_view> take_json();

 private:
  size_t after_space();
  bool has(size_t offset);
  bool matches(size_t offset, std::string_view literal);

  std::string_view text_;
  bool complete_;
  size_t position_ = 0;
  bool starved_ = false;
};

// Whether a call can spell this name in every format.
bool is_tool_name(std::string_view name);

}  // namespace ruddle
