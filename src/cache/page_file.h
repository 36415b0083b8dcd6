// The bytes of one saved page; docs/files.md has the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "ops/step.h"

namespace ruddle {

inline constexpr uint32_t kPageFileVersion = 1;

class PageFile {
 public:
  // What a file must agree with.
  struct Label {
    std::string_view digest;  // Of the model and all tokens up to the page's end.
    std::span<const Token> tokens;
    size_t page_bytes = 0;
    size_t exact_bytes = 0;  // If it has an exact copy.
  };

  static size_t size_of(size_t page_bytes, size_t exact_bytes);

  // With room for the contents, which the caller fills in.
  PageFile(const Label& label, bool has_exact_copy);
  // Fails, saying why, unless the bytes are whole and are those of this page.
  PageFile(const Label& label, std::string bytes);

  size_t size() const { return bytes_.size(); }
  std::span<std::byte> page();
  std::span<std::byte> exact_copy();  // Empty if there is none.
  // Adds the checksum, and returns the whole file.
  std::string_view seal();

 private:
  std::string checksum() const;

  std::string bytes_;
  size_t page_bytes_;
};

}  // namespace ruddle
