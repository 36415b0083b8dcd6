// The Sample op, as ops/sampling.h defines it. Grid: outputs.
//
// Nothing is sorted. A cheap lower bound first gathers the plausible tokens into shared memory; each
// filter then finds its threshold by radix selection, with integer sums so that every run agrees.
#include "backends/gpu/kernels/activations.h"

namespace ruddle::gpu {
namespace {

constexpr int kBins = 256;
constexpr int kShortlist = 4096;
constexpr float kLowest = -3.4e38F;  // Above -infinity, so that a banned token passes no threshold.
constexpr float kLn2 = 0.69314718F;

struct Candidate {
  float logit;
  Token token;
};

struct Shared {
  Word bins[kBins];
  float per_wave[kSampleThreads / kWaveSize];
  Word chosen_bin;
  Word weight_above;
  Word listed;
  Candidate shortlist[kShortlist];
};
static_assert(sizeof(Shared) <= kSampleSharedBytes);

RUDDLE_INLINE Shared& shared() { return *shared_memory<Shared>(); }

template <class Combine>
RUDDLE_INLINE float reduce(float value, Combine combine) {
  return reduce_block<kSampleThreads>(value, shared().per_wave, combine);
}

// Keys compare as unsigned integers the way their floats do.
RUDDLE_INLINE Word key_of(float logit) {
  const auto bits = bits_as<Word>(logit + 0);  // Adding zero makes -0 equal +0.
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000;
}
RUDDLE_INLINE float logit_of(Word key) { return bits_as<float>((key >> 31) != 0 ? key & 0x7FFFFFFF : ~key); }

// The tokens still in play: the whole row, or the shortlist if they fit in it.
class Candidates {
 public:
  RUDDLE_INLINE Candidates(const float* logits, int choices) : logits_(logits), choices_(choices) {}

  // Calls visit(logit, token) for this thread's share.
  template <class Visit>
  RUDDLE_INLINE void for_each(Visit visit) const {
    if (listed_ >= 0) {
      for (int i = thread_index(); i < listed_; i += kSampleThreads) {
        visit(shared().shortlist[i].logit, shared().shortlist[i].token);
      }
      return;
    }
    constexpr int kLoads = 4, kSpacing = kSampleThreads * 4;
    RUDDLE_ROLLED
    for (int first = thread_index() * 4; first < choices_; first += kLoads * kSpacing) {
      Float4 quads[kLoads];
      RUDDLE_UNROLL
      for (int i = 0; i < kLoads; ++i)
        quads[i] = load<Float4>(logits_ + min(first + i * kSpacing, (choices_ - 1) & ~3));
      RUDDLE_UNROLL
      for (int i = 0; i < kLoads * 4; ++i) {
        const Token token = first + i / 4 * kSpacing + i % 4;
        if (token < choices_) visit(quads[i / 4][i % 4], token);
      }
    }
  }

  // May drop the tokens below `floor`. Called at most once.
  RUDDLE_INLINE void narrow(float floor) {
    if (thread_index() == 0) shared().listed = 0;
    sync_block();
    bool full = false;
    for_each([&](float logit, Token token) RUDDLE_INLINE_LAMBDA {
      if (logit < floor || full) return;
      const Word slot = atomic_add(&shared().listed, 1);
      full = slot >= kShortlist;
      if (!full) shared().shortlist[slot] = {logit, token};
    });
    sync_block();
    if (shared().listed <= kShortlist) listed_ = static_cast<int>(shared().listed);
  }

 private:
  const float* logits_;
  int choices_;
  int listed_ = -1;
};

// The first wave finds the highest bin at which the weight from the top reaches `target`, or else bin 0.
RUDDLE_INLINE void choose_bin(Word target) {
  constexpr int kLaneBins = kBins / kWaveSize;
  const int top_bin = kBins - 1 - lane_index() * kLaneBins;
  Word own = 0;
  RUDDLE_UNROLL
  for (int i = 0; i < kLaneBins; ++i) own += shared().bins[top_bin - i];
  Word through = own;
  RUDDLE_UNROLL
  for (int distance = 1; distance < kWaveSize; distance *= 2) {
    const Word earlier = shuffle(through, max(lane_index() - distance, 0));
    if (lane_index() >= distance) through += earlier;
  }
  Word above = through - own;
  RUDDLE_UNROLL
  for (int i = 0; i < kLaneBins; ++i) {
    const int bin = top_bin - i;
    const Word weight = shared().bins[bin];
    if (above < target && (above + weight >= target || bin == 0)) {
      shared().chosen_bin = bin;
      shared().weight_above = above;
    }
    above += weight;
  }
}

// The largest logit such that those at or above it weigh `target` or more; kLowest if there is none.
// for_each_weight(add) calls add(logit, weight) for this thread's tokens.
template <class ForEachWeight>
RUDDLE_INLINE float threshold_for(Word target, ForEachWeight for_each_weight) {
  Word prefix = 0, known = 0;
  RUDDLE_ROLLED
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (thread_index() < kBins) shared().bins[thread_index()] = 0;
    sync_block();
    for_each_weight([&](float logit, Word weight) RUDDLE_INLINE_LAMBDA {
      const Word key = key_of(logit);
      if ((key & known) == prefix && weight != 0) atomic_add(&shared().bins[(key >> shift) % kBins], weight);
    });
    sync_block();
    if (wave_index() == 0) choose_bin(target);
    sync_block();
    prefix |= shared().chosen_bin << shift;
    known |= 0xFFU << shift;
    target -= shared().weight_above;
  }
  return prefix > key_of(kLowest) ? logit_of(prefix) : kLowest;
}

// Each thread's best so far; the lowest id wins among equals.
struct Best {
  float score = -kInfinity;
  Token token = 0;

  RUDDLE_INLINE void offer(float other_score, Token other_token) {
    if (other_score > score || (other_score == score && other_token < token))
      *this = {other_score, other_token};
  }

  RUDDLE_INLINE Best of_block() const {
    const float top = reduce(score, Max{});
    // Token ids are exact as floats.
    return {top, static_cast<Token>(-reduce(score == top ? -static_cast<float>(token) : -kInfinity, Max{}))};
  }
};

RUDDLE_INLINE float gumbel_noise(float uniform) {
  // The winning draws are those near 1, just where the hardware's logarithm loses relative precision.
  const float gap = 1 - uniform;
  const float series = gap * (1 + gap * (0.5F + gap * (1.0F / 3 + gap * 0.25F)));
  return -kLn2 * log2(gap < 0.03F ? series : -kLn2 * log2(uniform));
}

RUDDLE_INLINE void publish_logits() {
  release_to_device();
  sync_block();
  acquire_from_device();
}

// -1 if there is none.
RUDDLE_INLINE Token penalized_row_token(const SampleArguments& args, const SampleInput& input) {
  const Token token = input.penalize_row_token ? resolve_token(input.row_token, args.sampled) : -1;
  return token < args.choices ? token : -1;
}

RUDDLE_INLINE void adjust(const SampleArguments& args, const SampleInput& input, float* logits) {
  const Token row_token = penalized_row_token(args, input);
  float listed = 0;
  for (int i = thread_index(); i < input.adjustments; i += kSampleThreads) {
    const LogitAdjustment entry = args.adjustments[input.first_adjustment + i];
    const int again = entry.token == row_token ? 1 : 0;
    listed += static_cast<float>(again);
    const float raw = logits[entry.token];
    logits[entry.token] = adjust_logit(raw, entry.count + again, entry.bias, input.settings);
    if (input.alternatives >= 0) args.adjustments[input.first_adjustment + i].bias = raw;  // For raw_logit.
  }
  if (reduce(listed, Add{}) == 0 && row_token >= 0 && thread_index() == 0) {
    logits[row_token] = adjust_logit(logits[row_token], 1, 0, input.settings);
  }
  publish_logits();
}

// A thread takes four tokens at a time, which lie in one word of the mask.
RUDDLE_INLINE void apply_mask(const uint32_t* mask, float* logits, int choices) {
  constexpr int kLoads = 8, kSpacing = kSampleThreads * 4;
  RUDDLE_ROLLED
  for (int start = thread_index() * 4; start < choices; start += kLoads * kSpacing) {
    Word words[kLoads];
    RUDDLE_UNROLL
    for (int i = 0; i < kLoads; ++i) words[i] = mask[min(start + i * kSpacing, choices - 1) / 32];
    RUDDLE_UNROLL
    for (int i = 0; i < kLoads; ++i) {
      const int first = start + i * kSpacing;
      const Word allowed = (words[i] >> (first % 32)) & 15;
      if (first >= choices || allowed == 15) continue;
      if (allowed == 0) {
        store(logits + first, Float4{-kInfinity, -kInfinity, -kInfinity, -kInfinity});
        continue;
      }
      RUDDLE_UNROLL
      for (int j = 0; j < 4; ++j) {
        if (((allowed >> j) & 1) == 0) logits[first + j] = -kInfinity;
      }
    }
  }
  publish_logits();
}

// A lower bound on the k-th best logit, and rarely far below it: the k-th best of the threads' peaks.
RUDDLE_INLINE float floor_of_best(int k, float own_peak) {
  return threshold_for(k, [&](auto add) RUDDLE_INLINE_LAMBDA { add(own_peak, 1); });
}

// Writes the `count` likeliest tokens, and returns what turns a logit into its log-probability.
RUDDLE_INLINE float rank_tokens(const float* logits, int choices, int count, SampleScores& scores) {
  Candidates candidates(logits, choices);
  float own_peak = -kInfinity, total = 0;
  candidates.for_each([&](float logit, Token) RUDDLE_INLINE_LAMBDA { own_peak = max(own_peak, logit); });
  const float peak = reduce(own_peak, Max{});
  candidates.for_each([&](float logit, Token)
                          RUDDLE_INLINE_LAMBDA { total += exp2((logit - peak) * kLog2E); });
  const float log_total = peak + kLn2 * log2(reduce(total, Add{}));
  if (count == 0) return log_total;

  candidates.narrow(floor_of_best(count, own_peak));
  Best previous = {kInfinity, -1};
  RUDDLE_ROLLED
  for (int rank = 0; rank < count; ++rank) {
    Best next;
    candidates.for_each([&](float logit, Token token) RUDDLE_INLINE_LAMBDA {
      if (logit < previous.score || (logit == previous.score && token > previous.token))
        next.offer(logit, token);
    });
    previous = next.of_block();
    if (thread_index() == 0) scores.alternatives[rank] = {previous.token, previous.score - log_total};
  }
  return log_total;
}

// What adjust() saved for `token`, or else `unlisted`.
RUDDLE_INLINE float raw_logit(const SampleArguments& args, const SampleInput& input, Token token,
                              float unlisted) {
  float saved = -kInfinity;
  for (int i = thread_index(); i < input.adjustments; i += kSampleThreads) {
    const LogitAdjustment entry = args.adjustments[input.first_adjustment + i];
    if (entry.token == token) saved = entry.bias;
  }
  saved = reduce(saved, Max{});
  return saved > -kInfinity ? saved : unlisted;
}

// The lowest logit that passes every filter. `own_peak` is the best of this thread's tokens.
RUDDLE_INLINE float filter(Candidates& candidates, const SamplingSettings& settings, int choices, float peak,
                           float own_peak) {
  const bool has_top_k = settings.top_k > 0 && settings.top_k < choices;
  float threshold = kLowest;
  if (has_top_k) {
    const float floor = floor_of_best(settings.top_k, own_peak);
    candidates.narrow(floor);
    threshold = threshold_for(settings.top_k, [&](auto add) RUDDLE_INLINE_LAMBDA {
      candidates.for_each([&](float logit, Token) RUDDLE_INLINE_LAMBDA { add(logit, logit >= floor); });
    });
  }
  float floor = settings.min_p > 0 ? max(threshold, peak + kLn2 * log2(settings.min_p)) : threshold;
  floor = floor < peak ? floor : peak;  // The logarithm is inexact, and the best token must stay.
  if (settings.top_p >= 1) return floor;

  const auto relative = [&](float logit) RUDDLE_INLINE_LAMBDA { return exp2((logit - peak) * kLog2E); };
  float total = 0;
  candidates.for_each([&](float logit, Token)
                          RUDDLE_INLINE_LAMBDA { total += logit >= threshold ? relative(logit) : 0; });
  total = reduce(total, Add{});
  if (!has_top_k) {
    // Tokens this unlikely hold less than 1 - top_p even all together.
    floor = max(floor, peak + kLn2 * log2((1 - settings.top_p) * total / static_cast<float>(2 * choices)));
    candidates.narrow(floor);
  }
  // Weights are probabilities in units of 2^-31.
  const float to_weight = 0x1p31F / total;
  const auto for_each_weight = [&](auto add) RUDDLE_INLINE_LAMBDA {
    candidates.for_each([&](float logit, Token) RUDDLE_INLINE_LAMBDA {
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative.
      if (logit >= floor) add(logit, static_cast<Word>(relative(logit) * to_weight + 0.5F));
    });
  };
  const auto target = static_cast<Word>(max(settings.top_p * 0x1p31F, 1.0F));
  return max(floor, threshold_for(target, for_each_weight));
}

RUDDLE_INLINE Token choose_token(const float* logits, int choices, const SampleInput& input) {
  Candidates candidates(logits, choices);
  Best own;
  candidates.for_each([&](float logit, Token token) RUDDLE_INLINE_LAMBDA {
    // Tokens come in rising order here. A NaN counts as +infinity: both are broken.
    if (!(logit <= own.score)) own = {__builtin_isnan(logit) ? kInfinity : logit, token};
  });
  const Best best = own.of_block();
  if (abs(best.score) == kInfinity) return kBrokenLogits;
  if (input.settings.temperature <= 0) return best.token;

  const float threshold = filter(candidates, input.settings, choices, best.score, own.score);
  Best drawn;
  candidates.for_each([&](float logit, Token token) RUDDLE_INLINE_LAMBDA {
    if (logit < threshold) return;
    drawn.offer(
        (logit - best.score) / input.settings.temperature + gumbel_noise(draw_uniform(input.draw_key, token)),
        token);
  });
  return drawn.of_block().token;
}

}  // namespace

RUDDLE_KERNEL(kSampleThreads, 1) sample(const SampleArguments args) {
  const SampleInput input = args.inputs[block_x()];
  if (!input.wanted) return;
  float* logits = row_of(args.logits, block_x());
  // Log-probabilities are those of the logits before they are changed in place.
  float log_total = 0, raw_row_logit = 0;
  if (input.alternatives >= 0) {
    raw_row_logit = logits[max(penalized_row_token(args, input), 0)];
    log_total = rank_tokens(logits, args.choices, input.alternatives, args.scores[block_x()]);
  }
  if (input.adjustments > 0 || input.penalize_row_token) adjust(args, input, logits);
  if (input.first_mask_word >= 0) apply_mask(args.masks + input.first_mask_word, logits, args.choices);
  const Token token = choose_token(logits, args.choices, input);
  if (thread_index() == 0) args.sampled[args.first_result + block_x()] = token;
  if (input.alternatives < 0 || token == kBrokenLogits) return;
  const float raw = raw_logit(args, input, token,
                              token == penalized_row_token(args, input) ? raw_row_logit : logits[token]);
  if (thread_index() == 0) args.scores[block_x()].log_probability = raw - log_total;
}

}  // namespace ruddle::gpu
