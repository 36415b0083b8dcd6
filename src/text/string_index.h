#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle {

// Finds a string's position in a list, which must outlive the index. One flat table, as building a
// std::unordered_map of a large vocabulary would dominate start-up.
class StringIndex {
 public:
  // Of equal strings, the last is found.
  explicit StringIndex(std::span<const std::string> strings);

  std::optional<int32_t> find(std::string_view text) const;

 private:
  struct Slot {
    uint32_t hash = 0;
    int32_t position = -1;
  };

  // The slot that holds `text`, or the free one where it belongs.
  size_t probe(std::string_view text, uint32_t hash) const;

  std::span<const std::string> strings_;
  std::vector<Slot> slots_;  // A power of two, at most half full.
};

}  // namespace ruddle
