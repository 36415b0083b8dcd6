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
// neighbours, leftmost first, until none can be joined. It keeps its buffers.
//
// A long word is merged a stretch at a time, which takes linear time and little memory. The result is the
// same, because pieces are what a word merges to exactly if each two neighbours are what their own text
// merges to. So a stretch starts some way back, and can replace the pieces from there on if it reproduces the
// first.
class PieceMerger {
 public:
  explicit PieceMerger(uint32_t stretch_bytes = 2048) : stretch_bytes_(stretch_bytes) {}

  // `cost(pair, left_size)` is the std::optional<float> cost of joining the two parts of `pair`.
  // `emit(piece)` receives the final pieces in order.
  template <class Cost, class Emit>
  void merge(std::string_view word, const Cost& cost, const Emit& emit) {
    bounds_.assign(1, 0);
    for (size_t stretch = stretch_bytes_; bounds_.back() < word.size();) {
      const size_t done = bounds_.back();
      size_t first = bounds_.size() - 1;
      while (first > 0 && done - bounds_[first] <= stretch / kStretchesPerOverlap) --first;
      const uint32_t start = bounds_[first];
      const std::string_view text = word.substr(start, end_of_stretch(word, done, stretch) - start);
      merge_whole(text, cost);
      if (start > 0 && start + pieces_[0].end != bounds_[first + 1]) {
        stretch *= 2;  // Never shorter again, so that no vocabulary makes the retries quadratic.
        continue;
      }
      bounds_.resize(first + 1);
      for (uint32_t at = 0; at < text.size(); at = pieces_[at].end)
        bounds_.push_back(start + pieces_[at].end);
    }
    for (size_t i = 1; i < bounds_.size(); ++i)
      emit(word.substr(bounds_[i - 1], bounds_[i] - bounds_[i - 1]));
  }

 private:
  static constexpr size_t kStretchesPerOverlap = 16;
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

  // It cuts no character.
  static size_t end_of_stretch(std::string_view word, size_t start, size_t bytes) {
    if (start + bytes >= word.size()) return word.size();
    size_t end = start;
    while (end < start + bytes) end += read_utf8(word, end).size;
    return end;
  }

  // Leaves the result in pieces_, in O(n log n).
  template <class Cost>
  void merge_whole(std::string_view word, const Cost& cost) {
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
  }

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

  uint32_t stretch_bytes_;
  std::vector<uint32_t> bounds_;  // Of the pieces so far, from 0.
  std::vector<Piece> pieces_;     // [the byte at which a piece begins], and one past the stretch
  std::vector<Pair> pairs_;       // A heap, cheapest on top.
};

}  // namespace ruddle
