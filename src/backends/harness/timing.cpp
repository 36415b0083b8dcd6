#include "backends/harness/timing.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/harness/attention_program.h"
#include "backends/harness/comparison.h"
#include "backends/harness/gatings.h"
#include "backends/harness/page_tables.h"
#include "backends/harness/state_timings.h"
#include "backends/harness/stopwatch.h"
#include "base/error.h"

namespace ruddle::harness {
namespace {

using enum WeightType;

constexpr int kWidth = 3584;
constexpr int kHidden = 18944;
constexpr int kVocabulary = 152064;
constexpr Heads kHeads{.size = 128, .query = 28, .kv = 4};
constexpr int kKvWidth = kHeads.kv * kHeads.size;
constexpr int kPrefillRows = 512;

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

struct Mixture {
  const char* name;
  int count;
  int used;
  int width;
  int hidden;
  WeightType gate_and_up = kQ4_K;
  WeightType down = kQ6_K;
  bool biased = false;
};

// The first is Qwen3-30B-A3B's.
constexpr Mixture kMixtures[] = {{"", 128, 8, 2048, 768},
                                 {" qwen35moe", 256, 8, 2048, 512},
                                 {" gpt-oss", 32, 4, 2880, 2880, kMXFP4, kMXFP4, true}};

// Each copy of the op has choices of its own.
Measurement time_experts(const Mixture& shape, int rows, Device& device) {
  RandomData random(1);
  Program program;
  Experts op{.in = program.add_buffer("in", shape.width),
             .count = shape.count,
             .used = shape.used,
             .gate = random.matrix(shape.gate_and_up, shape.count * shape.hidden, shape.width),
             .up = random.matrix(shape.gate_and_up, shape.count * shape.hidden, shape.width),
             .down = random.matrix(shape.down, shape.count * shape.width, shape.hidden),
             .out = program.add_buffer("out", shape.width)};
  if (shape.biased) {
    op.gating = kClampedGating;
    op.biases = {random.matrix(kF32, shape.count, shape.hidden),
                 random.matrix(kF32, shape.count, shape.hidden),
                 random.matrix(kF32, shape.count, shape.width)};
  }
  const int copies = ceil_div(shape.count, rows * shape.used);
  for (int copy = 0; copy < copies; ++copy) {
    op.choices = program.add_buffer("choices", 2 * shape.used);
    program.ops.push_back({op});
  }
  const auto backend = device.load(program, plain_limits(rows));
  size_t experts_read = 0;
  for (const Op& copy : program.ops) {
    std::vector<float> choices;
    std::set<PageId> chosen;
    for (int row = 0; row < rows; ++row) {
      const std::vector<PageId> order = random.shuffled_pages(shape.count);
      chosen.insert(order.begin(), order.begin() + shape.used);
      choices.insert(choices.end(), order.begin(), order.begin() + shape.used);
      choices.insert(choices.end(), shape.used, 1.0F / shape.used);
    }
    experts_read += chosen.size();
    backend->write_buffer(std::get<Experts>(copy.kind).choices, choices);
  }
  const std::vector<float> input = random.normals(static_cast<size_t>(rows) * shape.width);
  return {seconds_per_step(*backend, plain_step(rows), input) / copies,
          1.0 * (2 * op.gate.bytes() + op.down.bytes()) / shape.count * experts_read / copies,
          6.0 * rows * shape.used * shape.width * shape.hidden};
}

// For a Program whose ops each multiply buffer 0 by one matrix of this shape.
Measurement time_copies(const Program& program, const Weight& weight, int rows, Device& device) {
  const std::vector<float> input =
      RandomData(1).normals(static_cast<size_t>(rows) * program.buffers[0].width);
  return {seconds_per_step(*device.load(program, plain_limits(rows)), plain_step(rows), input) /
              program.ops.size(),
          static_cast<double>(weight.bytes()), 2.0 * rows * weight.rows * weight.columns};
}

Measurement time_route(const Mixture& shape, int rows, Device& device) {
  RandomData random(1);
  Program program;
  Route op{.in = program.add_buffer("in", shape.width),
           .norm = random.norm(shape.width),
           .router = random.matrix(kF32, shape.count, shape.width),
           .routing = {.used = shape.used, .normalize = true},
           .choices = program.add_buffer("choices", 2 * shape.used),
           .normed = program.add_buffer("normed", shape.width)};
  if (shape.biased) op.logit_bias = random.matrix(kF32, 1, shape.count);
  for (int copy = 0; copy < kMostCopies; ++copy) {
    op.router = random.copy_of(op.router);
    program.ops.push_back({op});
  }
  return time_copies(program, op.router, rows, device);
}

// DeepSeek-V3's 128 heads.
Measurement time_heads(WeightType type, int channels, int columns, int kept, int rows, Device& device) {
  RandomData random(1);
  Program program;
  ProjectHeads op{.weight = random.matrix(type, 128 * channels, columns), .heads = 128, .kept = kept};
  op.in = program.add_buffer("in", op.heads * op.in_head_size());
  op.out = program.add_buffer("out", op.heads * op.out_head_size());
  for (int copy = 0; copy < (rows > 1 ? 2 : copies_for(op.weight.bytes())); ++copy) {
    op.weight = random.copy_of(op.weight);
    program.ops.push_back({op});
  }
  return time_copies(program, op.weight, rows, device);
}

// Writes every page. A CPU would take far longer to compute them than to copy one.
void fill_cache(const Device& device, Backend& backend, const PageTables& tables, int sequences) {
  std::vector<PageTables::Page> computed, copied;
  for (int sequence = 0; sequence < sequences; ++sequence) {
    for (const PageTables::Page& page : tables.pages_of(sequence)) {
      const bool copy =
          device.info().kind != DeviceInfo::Kind::kGpu && !computed.empty() && page.exact == kNoPage;
      (copy ? copied : computed).push_back(page);
    }
  }
  for (const Step& step : tables.steps_writing(computed, kPageTokens)) backend.run(step);
  if (copied.empty()) return;
  std::vector<std::byte> bytes(backend.page_bytes(PagePoolKind::kMain));
  backend.read_page(PagePoolKind::kMain, computed[0].main, bytes);
  for (const PageTables::Page& page : copied) backend.write_page(PagePoolKind::kMain, page.main, bytes);
}

// RopeStore and Attention together, for `sequences` sequences that each add `rows` rows at `depth`. A
// compressed cache has its exact pages, but `bytes` counts every position as compressed.
Measurement time_attention(const Heads& heads, int sequences, int rows, int depth, Runs runs,
                           Device& device) {
  RandomData random(1);
  const size_t head_bytes =
      cached_vector_bytes(heads.key_type, heads.size) +
      (heads.shared_value_size > 0 ? 0 : cached_vector_bytes(heads.value_type, heads.size));
  Measurement result;
  const double reach = heads.window > 0 ? heads.window : depth + rows;
  result.bytes = 1.0 * head_bytes * heads.kv * sequences * (std::min<double>(depth, reach) + rows);
  result.operations = 2.0 * heads.query * (heads.size + heads.value_size()) * sequences * rows *
                      std::min(depth + (rows + 1) / 2.0, reach);

  Program program;
  const BufferId qkv = program.add_buffer("qkv", heads.qkv_width());
  const BufferId out = program.add_buffer("out", heads.query * heads.value_size());
  program.ropes.push_back({Rope::Pairing::kHalves});
  for (int pair = 0; pair < std::min(heads.size / 2, 64); ++pair)
    program.ropes[0].frequencies.push_back(std::pow(0.8F, pair));
  // Prefill is bound by arithmetic, and slow enough as it is.
  const int most_copies = runs == Runs::kOne ? 1 : rows > 1 ? 4 : kMostCopies;
  const int copies = std::min(copies_for(static_cast<uint64_t>(result.bytes)), most_copies);
  const float scale = 1 / std::sqrt(static_cast<float>(heads.size));
  for (int layer = 0; layer < copies; ++layer) {
    program.cache_layers.push_back(
        {heads.kv, heads.size, heads.shared_value_size, heads.key_type, heads.value_type});
    const bool gated = heads.has(kGated);
    program.ops.push_back(
        {RopeStore{.qkv = qkv, .heads = heads.query, .cache_layer = layer, .gated = gated}});
    Attention attention{qkv, heads.query, layer, scale, heads.window, out, gated};
    if (heads.has(kSinks)) attention.sinks = random.weight(kF32, 1, heads.query, 1);
    program.ops.push_back({attention});
  }
  const std::vector<Span> spans(sequences, {depth, rows});
  const PageTables tables(spans, heads.compressed() ? ExactCopies::kAll : ExactCopies::kNone, random);
  StepLimits limits = tables.limits();
  limits.rows = kPrefillRows;
  const auto backend = device.load(program, limits);
  const std::vector<float> input = random.normals(static_cast<size_t>(kPrefillRows) * heads.qkv_width());
  backend->write_buffer(qkv, input);
  if (runs == Runs::kOne) {
    backend->run(tables.step(spans));
    return result;
  }
  fill_cache(device, *backend, tables, sequences);
  result.seconds = seconds_per_step(*backend, tables.step(spans), input) / copies;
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
  const std::initializer_list<int> all_rows = {1, 2, 3, 4, 6, 8, 32, kPrefillRows};
  add({"qkv", kNormed, kWidth, {{kQ4_K, kWidth}, {kQ4_K, kKvWidth}, {kQ6_K, kKvWidth}}}, all_rows);
  add({"attn_out", kResidual, kWidth, {{kQ4_K, kWidth}}}, all_rows);
  add({"gate_up", kGated, kWidth, {{kQ4_K, kHidden}, {kQ4_K, kHidden}}}, all_rows);
  for (const WeightType type : {kQ4_K, kQ6_K}) add({"down", kResidual, kHidden, {{type, kWidth}}}, all_rows);
  add({"logits", kNormed, kWidth, {{kQ6_K, kVocabulary}}}, {1, 2, 4, 8, 32});
  // Qwen3.5-27B's, before a delta net.
  add({"delta_in", kNormed, 5120, {{kQ6_K, 10240}, {kQ4_K, 48}, {kQ4_K, 48}, {kQ4_K, 6144}}},
      {1, 4, kPrefillRows});
  if (runs == Runs::kOne) {
    for (const WeightType type : {kQ4_K, kQ6_K}) {
      add({"loop columns=256", kResidual, 256, {{type, 256}}}, {256});
      add({"loop columns=512", kResidual, 512, {{type, 256}}}, {256});
    }
  }
  for (const WeightFormat& format : weight_formats()) {
    add({"format", kResidual, kWidth, {{format.type, kWidth}}}, {1, kPrefillRows});
  }
}

void add_expert_timings(std::vector<Timing>& timings) {
  for (const Mixture& shape : kMixtures) {
    for (const int rows : {1, 4, 8, 32, kPrefillRows}) {
      timings.push_back({fmt::format("route{} rows={}", shape.name, rows),
                         [=](Device& device) { return time_route(shape, rows, device); }});
      timings.push_back({fmt::format("experts{} rows={}", shape.name, rows),
                         [=](Device& device) { return time_experts(shape, rows, device); }});
    }
  }
  for (const int rows : {1, kPrefillRows}) {
    timings.push_back({fmt::format("per-head keys rows={}", rows),
                       [=](Device& device) { return time_heads(kQ5_0, 512, 128, 64, rows, device); }});
    timings.push_back({fmt::format("per-head values rows={}", rows),
                       [=](Device& device) { return time_heads(kQ4_K, 128, 512, 0, rows, device); }});
  }
}

void add_attention_timings(std::vector<Timing>& timings) {
  for (const int depth : {128, 4096, 32768}) {
    for (const auto& [sequences, rows] : {std::pair{1, 1}, {8, 1}, {32, 1}, {1, kPrefillRows}}) {
      if (sequences * depth > 8 * 32768) continue;  // Gigabytes for each layer.
      timings.push_back(
          {fmt::format("attention depth={} rows={}", depth, sequences * rows), [=](Device& device) {
             return time_attention(kHeads, sequences, rows, depth, Runs::kMany, device);
           }});
    }
  }
  // Those of Qwen3.5-27B, Qwen3.5-35B-A3B and gpt-oss.
  for (const Heads& heads :
       {Heads{256, 24, 4, kGated}, {256, 16, 2, kGated}, {64, 64, 8, kSinks}, {64, 64, 8, kSinks, 128}}) {
    for (const int depth : {128, 16384}) {
      for (const int rows : {1, 4, kPrefillRows}) {
        timings.push_back(
            {fmt::format("attention {} depth={} rows={}", describe(heads), depth, rows),
             [=](Device& device) { return time_attention(heads, 1, rows, depth, Runs::kMany, device); }});
      }
    }
  }
}

void add_cache_timings(std::vector<Timing>& timings, Runs runs) {
  const auto add = [&](Heads heads, CacheType keys, CacheType values, std::initializer_list<int> depths) {
    heads.key_type = keys;
    heads.value_type = values;
    for (const int depth : depths) {
      for (const int rows : {1, kPrefillRows}) {
        timings.push_back(
            {fmt::format("cache K={} V={} {} depth={} rows={}", cache_format(keys).name,
                         cache_format(values).name, describe(heads), depth, rows),
             [=](Device& device) { return time_attention(heads, 1, rows, depth, runs, device); }});
      }
    }
  };
  const std::initializer_list<int> all_depths = {128, 4096, 32768, 131000};
  for (const CacheFormat& format : cache_formats()) add(kHeads, format.type, format.type, all_depths);
  add(kHeads, CacheType::kQ8, CacheType::kTurbo3, all_depths);
  // Those of SmolLM2-135M, Qwen3-0.6B, Gemma 3 4B and DeepSeek-V2-Lite.
  for (const Heads& heads : {Heads{64, 9, 3},
                             {128, 16, 8},
                             {256, 8, 4},
                             {.size = 576, .query = 16, .kv = 1, .shared_value_size = 512}}) {
    for (const CacheType type : {CacheType::kF16, CacheType::kTurbo3}) add(heads, type, type, {4096, 32768});
  }
}

}  // namespace

std::vector<Timing> list_single_runs(std::string_view filter) {
  std::vector<Timing> runs;
  add_projection_timings(runs, Runs::kOne);
  add_cache_timings(runs, Runs::kOne);
  std::erase_if(runs, [&](const Timing& entry) { return !matches(entry.name, filter); });
  return runs;
}

std::vector<Timing> list_timings(std::string_view filter) {
  std::vector<Timing> timings;
  add_projection_timings(timings, Runs::kMany);
  add_expert_timings(timings);
  add_attention_timings(timings);
  add_cache_timings(timings, Runs::kMany);
  add_state_and_row_timings(timings);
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
