#include "cli/reference_logits.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string_view>

#include "base/arithmetic.h"
#include "base/error.h"

namespace ruddle::cli {
namespace {

constexpr std::string_view kMagic = "_logits_";
constexpr float kStoredRange = 16;
constexpr float kLargestValue = 65535;

size_t stored_values(size_t vocabulary_size) { return round_up(vocabulary_size, 2); }

}  // namespace

ReferenceLogitsWriter::ReferenceLogitsWriter(const Path& path, int context, int vocabulary_size,
                                             std::span<const Token> tokens)
    : file_(path) {
  const int32_t sizes[] = {context, vocabulary_size, static_cast<int32_t>(tokens.size() / context)};
  file_.write(kMagic);
  file_.write(std::as_bytes(std::span(sizes)));
  file_.write(std::as_bytes(tokens));
}

void ReferenceLogitsWriter::append(std::span<const float> log_probabilities) {
  const auto [worst, best] = std::ranges::minmax(log_probabilities);
  const float least = std::max(worst, best - kStoredRange);
  const float scale = (best - least) / kLargestValue;
  std::vector<uint16_t> values(stored_values(log_probabilities.size()));
  std::ranges::transform(log_probabilities, values.begin(), [&](float log_probability) {
    const float steps = log_probability > least ? (log_probability - least) / scale : 0;
    return static_cast<uint16_t>(std::lrint(std::min(steps, kLargestValue)));
  });
  const float range[] = {scale, least};
  file_.write(std::as_bytes(std::span(range)));
  file_.write(std::as_bytes(std::span(values)));
}

ReferenceLogitsReader::ReferenceLogitsReader(const Path& path, int vocabulary_size)
    : file_(path), vocabulary_size_(vocabulary_size) {
  const size_t size = file_.bytes().size();
  const auto refuse = [&](std::string_view fault) {
    fail("{} {}; write it again with --kl-divergence-base", path.string(), fault);
  };
  if (size < kMagic.size() + 3 * sizeof(int32_t) || !std::ranges::equal(take<char>(kMagic.size()), kMagic)) {
    refuse("is not a file of logits");
  }
  const std::vector<int32_t> sizes = take<int32_t>(3);
  context_ = sizes[0];
  const int chunks = sizes[2];
  if (sizes[1] != vocabulary_size) {
    refuse(fmt::format("is for a vocabulary of {}, but the model's has {}", sizes[1], vocabulary_size));
  }
  if (context_ < kSmallestScoredContext || chunks < 1) {
    refuse(fmt::format("claims {} chunks of {} tokens", chunks, context_));
  }

  const size_t row_bytes = 2 * sizeof(float) + stored_values(vocabulary_size) * sizeof(uint16_t);
  const size_t chunk_bytes = context_ * sizeof(Token) + scored_positions(context_) * row_bytes;
  if ((size - offset_) / chunk_bytes < static_cast<size_t>(chunks)) {
    refuse(fmt::format("is cut short: {} bytes can't hold {} chunks of {} bytes", size, chunks, chunk_bytes));
  }
  tokens_ = take<Token>(static_cast<size_t>(context_) * chunks);
}

std::vector<float> ReferenceLogitsReader::next() {
  const std::vector<float> range = take<float>(2);
  if (!std::isfinite(range[0]) || !std::isfinite(range[1])) {
    fail("{} holds NaN or infinite logits; write it again with --kl-divergence-base", file_.path().string());
  }
  const std::vector<uint16_t> values = take<uint16_t>(stored_values(vocabulary_size_));
  std::vector<float> log_probabilities(vocabulary_size_);
  for (int token = 0; token < vocabulary_size_; ++token) {
    log_probabilities[token] = range[0] * static_cast<float>(values[token]) + range[1];
  }
  return log_probabilities;
}

template <class T>
std::vector<T> ReferenceLogitsReader::take(size_t count) {
  RUDDLE_INVARIANT(count * sizeof(T) <= file_.bytes().size() - offset_);
  std::vector<T> values(count);
  std::memcpy(values.data(), file_.bytes().data() + offset_, count * sizeof(T));
  offset_ += count * sizeof(T);
  return values;
}

}  // namespace ruddle::cli
