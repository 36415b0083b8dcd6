// What keeps a hostile grammar from hanging or crashing the engine. docs/grammars.md states these.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.h"
#include "base/units.h"

namespace ruddle::grammar {

inline constexpr size_t kMostSourceBytes = kMiB;
inline constexpr size_t kMostSchemaValues = 100'000;
inline constexpr int kMostNesting = 128;

// A step takes some tens of nanoseconds, and as many bytes.
inline constexpr int64_t kMostCompileSteps = 8'000'000;
inline constexpr int64_t kMostLenientSchemaSteps = 2'000'000;
inline constexpr int64_t kMostMatchSteps = 2'000'000;
inline constexpr int64_t kMatchStepsPerToken = 200'000;  // A matcher regains so many with each token.
inline constexpr int kMostAmbiguousDepth = 1000;

inline constexpr size_t kMostPatternStates = 4096;
inline constexpr uint32_t kMostMultipleDigits = 256;  // multipleOf, without its point and outer zeros.

inline constexpr size_t kKeptGrammars = 16;
inline constexpr size_t kCacheBytesPerGrammar = 16 * kMiB;

class TooLarge : public Error {
 public:
  using Error::Error;
};

// A valid construct that can't be turned into a grammar. The message is a clause, such as "it has a \b".
class Unsupported : public Error {
 public:
  using Error::Error;
};

struct Budget {
  int64_t steps;
  const char* complaint;

  void spend(size_t count) {
    steps -= static_cast<int64_t>(count);
    if (steps < 0) throw TooLarge(complaint);
  }
};

}  // namespace ruddle::grammar
