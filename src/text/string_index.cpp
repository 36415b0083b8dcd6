#include "text/string_index.h"

#include <xxhash.h>

#include <bit>

namespace ruddle {
namespace {

uint32_t hash_of(std::string_view text) {
  return static_cast<uint32_t>(XXH3_64bits(text.data(), text.size()));
}

}  // namespace

StringIndex::StringIndex(std::span<const std::string> strings)
    : strings_(strings), slots_(std::bit_ceil(2 * strings.size() + 1)) {
  // Hashing in a pass of its own lets the cache misses of the second overlap.
  std::vector<uint32_t> hashes(strings.size());
  for (size_t i = 0; i < strings.size(); ++i) hashes[i] = hash_of(strings[i]);
  for (size_t i = 0; i < strings.size(); ++i) {
    slots_[probe(strings[i], hashes[i])] = {hashes[i], static_cast<int32_t>(i)};
  }
}

std::optional<int32_t> StringIndex::find(std::string_view text) const {
  const int32_t position = slots_[probe(text, hash_of(text))].position;
  return position < 0 ? std::nullopt : std::optional(position);
}

size_t StringIndex::probe(std::string_view text, uint32_t hash) const {
  const size_t mask = slots_.size() - 1;
  for (size_t index = hash & mask;; index = (index + 1) & mask) {
    const Slot& slot = slots_[index];
    if (slot.position < 0 || (slot.hash == hash && strings_[slot.position] == text)) return index;
  }
}

}  // namespace ruddle
