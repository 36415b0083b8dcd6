#include "cli/bench_runner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/elapsed.h"
#include "ops/own_pages.h"

namespace ruddle::cli {
namespace {

// Enough for a GPU to record its decode step and replay it.
constexpr int kWarmUpTokens = 4;

}  // namespace

double decode_step_bytes(const Program& program, const BenchTest& test) {
  const double mean_length = test.depth + (test.generated_tokens + 1) / 2.0;
  double bytes = 0;
  for (const Op& op : program.ops) {
    // Lookups read next to nothing of their tables.
    if (op.drafts || std::holds_alternative<Embed>(op.kind) || std::holds_alternative<EmbedNgrams>(op.kind))
      continue;
    double share = 1;
    // The experts that any of the rows picks, if all are equally likely.
    if (const auto* experts = std::get_if<Experts>(&op.kind))
      share -= std::pow(1 - 1.0 * experts->used / experts->count, test.streams * test.verified_tokens);
    for (const Weight* weight : weights_of(op)) bytes += share * static_cast<double>(weight->bytes());
    if (const auto* net = std::get_if<DeltaNet>(&op.kind))  // Its matrices are read and written.
      bytes += 2.0 * test.streams * net->state().other_values * sizeof(float);
    if (const auto* attention = std::get_if<Attention>(&op.kind)) {
      const CacheLayer& layer = program.cache_layers[attention->cache_layer];
      const double seen =
          attention->window > 0 ? std::min<double>(mean_length, attention->window) : mean_length;
      size_t head_bytes = cached_vector_bytes(layer.key_type, layer.head_size);
      if (layer.shared_value_size == 0) head_bytes += cached_vector_bytes(layer.value_type, layer.head_size);
      bytes += test.streams * seen * layer.kv_heads * static_cast<double>(head_bytes);
    }
  }
  return bytes;
}

BenchRunner::BenchRunner(Backend& backend, const StepLimits& limits, int vocabulary_size, double skew)
    : backend_(backend),
      limits_(limits),
      any_token_(vocabulary_size, 0.5, vocabulary_size + 0.5,
                 [skew](double rank) { return std::pow(rank, -skew); }),
      filled_(limits.sequences) {}

BenchResult BenchRunner::measure(const BenchTest& test, int repeats, bool warm_up) {
  fill_depth(test);
  if (warm_up) {
    BenchTest brief = test;
    brief.generated_tokens = std::min(test.generated_tokens, kWarmUpTokens);
    run(brief);
  }
  const ExpertTraffic before = backend_.expert_traffic();
  std::vector<double> speeds;
  for (int i = 0; i < repeats; ++i) {
    const double seconds = seconds_to([&] { run(test); });
    speeds.push_back(static_cast<double>(test.tokens()) * test.streams / seconds);
  }
  const ExpertTraffic after = backend_.expert_traffic();
  return {speeds,
          {after.hits - before.hits, after.misses - before.misses, after.swaps - before.swaps,
           after.streamed_layers - before.streamed_layers}};
}

// Whatever earlier tests left in the cache is as good as any other random text.
void BenchRunner::fill_depth(const BenchTest& test) {
  std::vector<Stretch> missing;
  for (int stream = 0; stream < test.streams; ++stream) {
    if (filled_[stream] < test.depth)
      missing.push_back({stream, filled_[stream], test.depth - filled_[stream]});
  }
  prefill(missing, limits_.rows);
}

void BenchRunner::run(const BenchTest& test) {
  std::vector<Stretch> prompts(test.streams);
  for (int stream = 0; stream < test.streams; ++stream)
    prompts[stream] = {stream, test.depth, test.prompt_tokens};
  prefill(prompts, test.micro_batch);

  // Each step is waited for, as llama-bench does.
  for (int i = 0; i < test.generated_tokens; ++i) {
    Step step;
    for (int stream = 0; stream < test.streams; ++stream)
      append_verified(step, {stream, test.depth + i, test.verified_tokens});
    backend_.submit(step);
    collect();
  }
}

void BenchRunner::prefill(const std::vector<Stretch>& stretches, int micro_batch) {
  Step step;
  int in_flight = 0;
  const auto submit = [&] {
    if (in_flight == Backend::kStepsInFlight) {
      collect();
      --in_flight;
    }
    backend_.submit(std::exchange(step, {}));
    ++in_flight;
  };
  for (const auto& [stream, first_position, tokens] : stretches) {
    for (int done = 0; done < tokens;) {
      const int rows = std::min(tokens - done, micro_batch - static_cast<int>(step.tokens.size()));
      append(step, {stream, first_position + done, rows}, done + rows == tokens);
      done += rows;
      if (std::ssize(step.tokens) == micro_batch) submit();
    }
  }
  if (!step.tokens.empty()) submit();
  for (; in_flight > 0; --in_flight) collect();
}

void BenchRunner::append(Step& step, const Stretch& stretch, bool samples) {
  const int end = stretch.first_position + stretch.tokens;
  std::vector<PageId> pages(ceil_div(end, kPageTokens));
  std::iota(pages.begin(), pages.end(), stretch.stream * limits_.pages_per_sequence);
  step.sequences.push_back({stretch.tokens, stretch.first_position, std::move(pages)});
  if (limits_.exact_pages > 0) add_exact_pages(step);
  add_own_pages(step.sequences.back(), limits_, stretch.stream);
  for (int i = 0; i < stretch.tokens; ++i) step.tokens.push_back(any_token_(random_));
  if (samples) step.outputs.push_back({.row = static_cast<int>(step.tokens.size()) - 1});
  filled_[stretch.stream] = std::max(filled_[stretch.stream], end);
}

// Recurrent layers have the most to do when all the drafts of the step before were right.
void BenchRunner::append_verified(Step& step, const Stretch& stretch) {
  const auto first_row = static_cast<int>(step.tokens.size());
  append(step, stretch, false);
  for (int i = 0; i < stretch.tokens; ++i) step.outputs.push_back({.row = first_row + i});
  if (limits_.states == 0) return;
  Step::Sequence& sequence = step.sequences.back();
  sequence.tentative_rows = stretch.tokens - 1;
  sequence.pending_rows = std::min(sequence.tentative_rows, stretch.first_position);
}

// Each step deals the pool out afresh, since stale keys and values take as long to read as the right ones.
void BenchRunner::add_exact_pages(Step& step) {
  if (step.sequences.size() == 1) next_exact_page_ = 0;
  if (next_exact_page_ == limits_.exact_pages) return;
  Step::Sequence& sequence = step.sequences.back();
  sequence.exact_first_page = next_exact_page_++;
  const int pages = static_cast<int>(sequence.pages.size());
  sequence.first_recent_page = std::max({1, sequence.first_position / kPageTokens - kRecentPages + 1,
                                         pages - (limits_.exact_pages - next_exact_page_)});
  for (int page = sequence.first_recent_page; page < pages; ++page)
    sequence.recent_pages.push_back(next_exact_page_++);
}

void BenchRunner::collect() {
  for (const StepResult::Output& output : backend_.collect().outputs) {
    saw_broken_logits_ |= output.token == kBrokenLogits;
  }
}

}  // namespace ruddle::cli
