// A template comes with a downloaded model, so everything it can use up is bounded.
#pragma once

#include <cstddef>

namespace ruddle::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr int kMaxNesting = 128;       // Of blocks and brackets in the source, and of lists and dicts.
inline constexpr int kMaxDepth = 1000;        // Of blocks, operations and macro calls in progress.
inline constexpr size_t kMaxRange = 100'000;  // As in Jinja's sandbox.
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;
inline constexpr size_t kMaxMemoryBytes = size_t{512} << 20;
inline constexpr size_t kMaxSteps = 50'000'000;
inline constexpr size_t kBytesPerStep = 64;

void check_text_size(size_t bytes);

// Meters the time and memory of the rendering on this thread for as long as it lives. It is ambient because
// every operation on values draws on it. Without one, as during parsing, nothing is metered.
class Budget {
 public:
  Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  static void spend(size_t steps = 1);
  static void spend_on_bytes(size_t bytes) { spend(1 + bytes / kBytesPerStep); }

  // Memory that a value holds. It must not outlive the budget.
  class Reservation {
   public:
    explicit Reservation(size_t bytes);
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation();

   private:
    Budget* budget_;
    size_t bytes_;
  };

 private:
  size_t steps_ = 0;
  size_t memory_bytes_ = 0;
};

// Counts one level of recursion while it lives.
class Descent {
 public:
  explicit Descent(int& depth) : depth_(++depth) {}
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  int& depth_;
};

}  // namespace ruddle::jinja
