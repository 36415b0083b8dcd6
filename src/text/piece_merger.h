#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "text/unicode.h"

namespace ruddle {

// The loop that BPE and SentencePiece share: starting from a word's characters, join the cheapest pair of
// neighbours, leftmost first, until none can be joined. It takes O(n log n) and keeps its buffers.
class PieceMerger {
 public:
  // `cost(pair, left_size)` is the std::optional<float> cost of joining the two parts of `pair`.
  // `emit(piece)` receives the final pieces in order.
  template <class Cost, class Emit>
  void merge(std::string_view word, const Cost& cost, const Emit& emit) {
    const auto size = static_cast<uint32_t>(word.size());
    const auto offer = [&](uint32_t left) {
      const uint32_t right = pieces_[left].end;
      if (right == size) return;
      const uint32_t end = pieces_[right].end;
      if (const std::optional<float> price = cost(word.substr(left, end - left), right - left)) {
        pairs_.push_back({*price, left, end});
        std::push_heap(pairs_.begin(), pairs_.end(), std::greater());
      }
    };

    split_into_characters(word);
    for (uint32_t begin = 0; begin < size; begin = pieces_[begin].end) offer(begin);
    while (!pairs_.empty()) {
      std::pop_heap(pairs_.begin(), pairs_.end(), std::greater());
      const Pair pair = pairs_.back();
      pairs_.pop_back();
      if (!join(pair)) continue;
      if (pair.begin > 0) offer(pieces_[pair.begin].previous);
      offer(pair.begin);
    }
    for (uint32_t begin = 0; begin < size; begin = pieces_[begin].end) {
      emit(word.substr(begin, pieces_[begin].end - begin));
    }
  }

 private:
  static constexpr uint32_t kAbsorbed = 0;  // No live piece ends at 0.

  struct Piece {
    uint32_t previous = 0;
    uint32_t end = kAbsorbed;
  };

  struct Pair {
    float cost;
    uint32_t begin;
    uint32_t end;

    bool operator>(const Pair& other) const {
      return cost != other.cost ? cost > other.cost : begin > other.begin;
    }
  };

  void split_into_characters(std::string_view word) {
    pieces_.assign(word.size() + 1, {});
    for (uint32_t begin = 0; begin < word.size(); begin = pieces_[begin].end) {
      const uint32_t end = begin + read_utf8(word, begin).size;
      pieces_[begin].end = end;
      pieces_[end].previous = begin;
    }
  }

  // False if either part has been joined to something else since the pair was offered.
  bool join(const Pair& pair) {
    const uint32_t right = pieces_[pair.begin].end;
    if (right == kAbsorbed || pieces_[right].end != pair.end) return false;
    pieces_[pair.begin].end = pair.end;
    pieces_[right].end = kAbsorbed;
    pieces_[pair.end].previous = pair.begin;
    return true;
  }

  std::vector<Piece> pieces_;  // [the byte at which a piece begins], and one past the word
  std::vector<Pair> pairs_;    // A heap, cheapest on top.
};

}  // namespace ruddle
