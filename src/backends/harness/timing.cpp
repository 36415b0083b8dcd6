// One Program repeats the op over distinct copies of its data, which hides the cost of a step and keeps
// the data out of the caches.
#include "backends/harness/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <limits>

#include "backends/harness/comparison.h"
#include "base/error.h"
#include "base/units.h"

namespace ruddle::harness {
namespace {

using enum WeightType;

constexpr int kWidth = 3584;
constexpr int kHidden = 18944;
constexpr int kVocabulary = 152064;
constexpr int kHeads = 28;
constexpr CacheLayer kCache{.kv_heads = 4, .head_size = 128};
constexpr int kKvWidth = kCache.kv_heads * kCache.head_size;
constexpr int kPrefillRows = 512;
constexpr uint64_t kStreamedBytes = 400 * kMiB;
constexpr int kMostCopies = 64;

int copies_for(uint64_t bytes) { return std::clamp<int>(ceil_div(kStreamedBytes, bytes), 2, kMostCopies); }

// The best of several runs, after one that may record or compile. `input` is restored before each.
double seconds_per_step(Backend& backend, const Step& step, std::span<const float> input) {
  constexpr int kMostRuns = 20;
  constexpr double kEnoughSeconds = 0.3;
  double best = std::numeric_limits<double>::infinity();
  double total = 0;
  for (int run = 0; run <= kMostRuns && total < kEnoughSeconds; ++run) {
    backend.write_buffer(0, input);
    const auto start = std::chrono::steady_clock::now();
    backend.run(step);
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (run == 0) continue;
    best = std::min(best, seconds);
    total += seconds;
  }
  return best;
}

enum class Runs { kMany, kOne };

struct Projection {
  enum class Kind { kNormed, kResidual, kGated };
  const char* name;
  Kind kind;
  int columns;
  std::vector<std::pair<WeightType, int>> parts;  // Each one's format and channels.
};

Measurement time_projection(const Projection& shape, int rows, Runs runs, Device& device) {
  RandomData random(1);
  Measurement result;
  std::vector<Project::Segment> segments;
  int channels = 0;
  for (const auto& [type, count] : shape.parts) {
    segments.push_back({random.matrix(type, count, shape.columns)});
    result.bytes += static_cast<double>(segments.back().weight.bytes());
    channels += count;
  }
  result.operations = 2.0 * rows * channels * shape.columns;

  const bool gated = shape.kind == Projection::Kind::kGated;
  const bool residual = shape.kind == Projection::Kind::kResidual;
  Program program;
  const BufferId in = program.add_buffer("in", shape.columns);
  const BufferId out = program.add_buffer("out", gated ? channels / 2 : channels);
  const auto norm = residual ? std::nullopt : std::optional(random.norm(shape.columns));
  const int copies = runs == Runs::kOne ? 1 : copies_for(static_cast<uint64_t>(result.bytes));
  for (int copy = 0; copy < copies; ++copy) {
    if (copy > 0) {
      for (Project::Segment& segment : segments) segment.weight = random.copy_of(segment.weight);
    }
    program.ops.push_back(gated ? Op{GatedProject{in, norm, segments[0].weight, segments[1].weight, out}}
                                : Op{Project{in, norm, segments, out, residual}});
  }
  const auto backend = device.load(program, plain_limits(rows));
  const std::vector<float> input = random.normals(static_cast<size_t>(rows) * shape.columns);
  if (runs == Runs::kOne) {
    backend->write_buffer(in, input);
    backend->run(plain_step(rows));
  } else {
    result.seconds = seconds_per_step(*backend, plain_step(rows), input) / copies;
  }
  return result;
}

// RopeStore and Attention together, for `sequences` sequences that each add `rows` rows at `depth`.
Measurement time_attention(int sequences, int rows, int depth, Device& device) {
  RandomData random(1);
  Measurement result;
  result.bytes = 2.0 * sizeof(Half) * kKvWidth * sequences * (depth + rows);
  result.operations = 4.0 * kHeads * kCache.head_size * sequences * rows * (depth + (rows + 1) / 2.0);

  Program program;
  const BufferId qkv = program.add_buffer("qkv", kWidth + 2 * kKvWidth);
  const BufferId out = program.add_buffer("out", kWidth);
  program.ropes.push_back({Rope::Pairing::kHalves});
  for (int pair = 0; pair < kCache.head_size / 2; ++pair)
    program.ropes[0].frequencies.push_back(std::pow(0.8F, pair));
  // Prefill is bound by arithmetic, and slow enough as it is.
  const int copies = std::min(copies_for(static_cast<uint64_t>(result.bytes)), rows > 1 ? 4 : kMostCopies);
  for (int layer = 0; layer < copies; ++layer) {
    program.cache_layers.push_back(kCache);
    program.ops.push_back({RopeStore{.qkv = qkv, .heads = kHeads, .cache_layer = layer}});
    program.ops.push_back(
        {Attention{.query = qkv, .heads = kHeads, .cache_layer = layer, .scale = 0.088F, .out = out}});
  }
  const int pages = ceil_div(depth + rows, kPageTokens);
  const auto backend = device.load(program, {.rows = kPrefillRows,
                                             .sequences = std::max(sequences, kPrefillRows / kPageTokens),
                                             .pages = sequences * pages,
                                             .pages_per_sequence = pages});
  const std::vector<PageId> pool = random.shuffled_pages(sequences * pages);
  const std::vector<float> input =
      random.normals(static_cast<size_t>(kPrefillRows) * program.buffers[qkv].width);
  backend->write_buffer(qkv, input);
  for (const Step& fill : steps_filling(pool, kPrefillRows)) backend->run(fill);

  Step step{.tokens = std::vector<Token>(static_cast<size_t>(sequences) * rows)};
  for (int i = 0; i < sequences; ++i)
    step.sequences.push_back(sequence_in(std::span(pool).subspan(i * pages), depth, rows));
  result.seconds = seconds_per_step(*backend, step, input) / copies;
  return result;
}

// Embed and SelectOutputs together.
Measurement time_embed(int rows, Device& device) {
  RandomData random(1);
  Program program;
  const BufferId state = program.add_buffer("state", kWidth);
  const BufferId selected = program.add_buffer("selected", kWidth, Buffer::Rows::kOutputs);
  const Weight table = random.matrix(kQ4_K, rows, kWidth);
  for (int copy = 0; copy < kMostCopies; ++copy) {
    program.ops.push_back({Embed{random.copy_of(table), state}});
    program.ops.push_back({SelectOutputs{state, selected}});
  }
  Step step = plain_step(rows);
  for (int row = 0; row < rows; ++row) step.tokens[row] = row;
  step.outputs.push_back({.row = rows - 1, .wants_token = false});
  const double seconds =
      seconds_per_step(*device.load(program, plain_limits(rows)), step, random.normals(kWidth));
  return {seconds / kMostCopies, static_cast<double>(table.bytes())};
}

// A Program samples only once, so this includes the cost of a step.
Measurement time_sample(const SamplingSettings& settings, int rows, Device& device) {
  RandomData random(1);
  Program program;
  program.ops.push_back(
      {Sample{program.add_buffer("logits", kVocabulary, Buffer::Rows::kOutputs), kVocabulary}});
  StepLimits limits = plain_limits(rows);
  limits.outputs = rows;
  Step step = plain_step(rows);
  for (int row = 0; row < rows; ++row)
    step.outputs.push_back({.row = row, .sampling = settings, .draw_key = random.bits()});
  const std::vector<float> logits = random.normals(static_cast<size_t>(rows) * kVocabulary, 3);
  return {seconds_per_step(*device.load(program, limits), step, logits), 1.0 * sizeof(float) * logits.size()};
}

void add_projection_timings(std::vector<Timing>& timings, Runs runs) {
  using enum Projection::Kind;
  const auto add = [&](const Projection& shape, std::initializer_list<int> row_counts) {
    for (const int rows : row_counts) {
      timings.push_back(
          {fmt::format("{} {} rows={}", shape.name, weight_format(shape.parts[0].first).name, rows),
           [=](Device& device) { return time_projection(shape, rows, runs, device); }});
    }
  };
  const std::initializer_list<int> all_rows = {1, 8, 32, kPrefillRows};
  add({"qkv", kNormed, kWidth, {{kQ4_K, kWidth}, {kQ4_K, kKvWidth}, {kQ6_K, kKvWidth}}}, all_rows);
  add({"attn_out", kResidual, kWidth, {{kQ4_K, kWidth}}}, all_rows);
  add({"gate_up", kGated, kWidth, {{kQ4_K, kHidden}, {kQ4_K, kHidden}}}, all_rows);
  for (const WeightType type : {kQ4_K, kQ6_K}) add({"down", kResidual, kHidden, {{type, kWidth}}}, all_rows);
  add({"logits", kNormed, kWidth, {{kQ6_K, kVocabulary}}}, {1, 8, 32});
  for (const WeightFormat& format : weight_formats()) {
    add({"format", kResidual, kWidth, {{format.type, kWidth}}}, {1, kPrefillRows});
  }
}

void add_attention_timings(std::vector<Timing>& timings) {
  for (const int depth : {128, 4096, 32768}) {
    for (const auto& [sequences, rows] : {std::pair{1, 1}, {8, 1}, {32, 1}, {1, kPrefillRows}}) {
      if (sequences * depth > 8 * 32768) continue;  // Gigabytes for each layer.
      timings.push_back({fmt::format("attention depth={} rows={}", depth, sequences * rows),
                         [=](Device& device) { return time_attention(sequences, rows, depth, device); }});
    }
  }
}

}  // namespace

std::vector<Timing> list_single_projections(std::string_view filter) {
  std::vector<Timing> projections;
  add_projection_timings(projections, Runs::kOne);
  std::erase_if(projections, [&](const Timing& entry) { return !matches(entry.name, filter); });
  return projections;
}

std::vector<Timing> list_timings(std::string_view filter) {
  std::vector<Timing> timings;
  add_projection_timings(timings, Runs::kMany);
  add_attention_timings(timings);
  for (const int rows : {1, kPrefillRows}) {
    timings.push_back(
        {fmt::format("embed rows={}", rows), [=](Device& device) { return time_embed(rows, device); }});
  }
  for (const auto& [name, settings] :
       {std::pair{"greedy", SamplingSettings{}},
        {"top-k", {.temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .min_p = 0.05F}},
        {"top-p", {.temperature = 0.8F, .top_p = 0.95F}},
        {"unfiltered", {.temperature = 1}}}) {
    for (const int rows : {1, 32}) {
      timings.push_back({fmt::format("sample {} rows={}", name, rows),
                         [=](Device& device) { return time_sample(settings, rows, device); }});
    }
  }
  std::erase_if(timings, [&](const Timing& timing) { return !matches(timing.name, filter); });
  return timings;
}

}  // namespace ruddle::harness
