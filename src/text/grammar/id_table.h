#pragma once

#include <cstdint>
#include <vector>

namespace ruddle::grammar {

inline uint64_t mix_hash(uint64_t hash, uint32_t first, uint32_t second) {
  hash = (hash ^ (uint64_t{first} << 32 | second)) * 0x9E3779B97F4A7C15U;
  return hash ^ (hash >> 29);
}

// Finds the id of a value that is stored elsewhere, so that equal values get one id.
class IdTable {
 public:
  // Gives `new_id`, and remembers it, unless is_equal(id) holds for an earlier id with this hash.
  template <class IsEqual>
  uint32_t find_or_add(uint64_t full_hash, uint32_t new_id, IsEqual is_equal) {
    if (2 * used_ >= slots_.size()) grow();
    const auto hash = static_cast<uint32_t>(full_hash >> 32);
    for (size_t at = hash;; ++at) {
      Slot& slot = slots_[at & (slots_.size() - 1)];
      if (slot.id == kFree) {
        slot = {hash, new_id};
        ++used_;
        return new_id;
      }
      if (slot.hash == hash && is_equal(slot.id)) return slot.id;
    }
  }

  size_t bytes() const { return slots_.size() * sizeof(Slot); }

 private:
  static constexpr uint32_t kFree = ~0U;
  struct Slot {
    uint32_t hash = 0;
    uint32_t id = kFree;
  };

  void grow() {
    std::vector<Slot> larger(slots_.empty() ? 256 : 2 * slots_.size());
    for (const Slot slot : slots_) {
      if (slot.id == kFree) continue;
      size_t at = slot.hash;
      while (larger[at & (larger.size() - 1)].id != kFree) ++at;
      larger[at & (larger.size() - 1)] = slot;
    }
    slots_.swap(larger);
  }

  std::vector<Slot> slots_;
  size_t used_ = 0;
};

}  // namespace ruddle::grammar
