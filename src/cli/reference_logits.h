// llama-perplexity's --kl-divergence-base file: a text's tokens and one model's predictions for them.
//
//   "_logits_", then int32 context, vocabulary size and chunks, then int32 tokens [chunks][context]
//   for each scored position: f32 scale, f32 least, then u16 [vocabulary size, rounded up to even]
//
// A log probability is least + scale * value. Those more than 16 below the best are stored as that.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/file.h"
#include "base/mapped_file.h"
#include "ops/sampling.h"

namespace ruddle::cli {

// Only the second half of a chunk is scored, so that every prediction has some context.
constexpr int first_scored_position(int context) { return context / 2; }
constexpr int scored_positions(int context) { return context - 1 - first_scored_position(context); }
inline constexpr int kSmallestScoredContext = 3;

class ReferenceLogitsWriter {
 public:
  ReferenceLogitsWriter(const Path& path, int context, int vocabulary_size, std::span<const Token> tokens);

  void append(std::span<const float> log_probabilities);
  void commit() { file_.commit(); }

 private:
  OutputFile file_;
};

class ReferenceLogitsReader {
 public:
  // Fails unless the file is whole and for a vocabulary of this size.
  ReferenceLogitsReader(const Path& path, int vocabulary_size);

  int context() const { return context_; }
  const std::vector<Token>& tokens() const { return tokens_; }
  // The log probabilities at the next scored position.
  std::vector<float> next();

 private:
  template <class T>
  std::vector<T> take(size_t count);

  MappedFile file_;
  size_t offset_ = 0;
  int context_ = 0;
  int vocabulary_size_;
  std::vector<Token> tokens_;
};

}  // namespace ruddle::cli
