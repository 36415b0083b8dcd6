// RopeStore and Attention.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/harness/comparison.h"
#include "base/error.h"

namespace ruddle::harness {
namespace {

// Queries this large give scores with a deviation of 2.5, so that single positions matter at any depth.
constexpr float kScoreDeviation = 2.5F;
// Of a head's size. With queries, keys and probabilities in f16, the noise has a deviation near 0.15%.
constexpr float kAttentionTolerance = 0.012F;
// Of a head's size. An f32 angle is uncertain by 2^-23 of itself.
constexpr float kRopeTolerance = 1e-3F;
constexpr float kRopeToleranceByPosition = 0x1p-21F;
constexpr int kFillRows = 16 * kPageTokens;

enum Feature : unsigned { kHalves = 1, kPartial = 2, kNorms = 4 };

struct Heads {
  int size;
  int query;
  int kv;
  unsigned features = 0;
  int window = 0;

  bool has(Feature feature) const { return (features & feature) != 0; }
  int qkv_width() const { return (query + 2 * kv) * size; }
};

// A sequence with `depth` positions in the cache, and `rows` more in the step.
struct Span {
  int depth;
  int rows;
};

std::string describe(const Heads& heads, const std::vector<Span>& spans) {
  std::string text = fmt::format("size={} heads={}/{}", heads.size, heads.query, heads.kv);
  for (const auto& [feature, word] :
       {std::pair{kHalves, " halves"}, {kPartial, " partial"}, {kNorms, " norms"}}) {
    if (heads.has(feature)) text += word;
  }
  if (heads.window > 0) text += fmt::format(" window={}", heads.window);
  if (spans.size() > 8) return text + fmt::format(" sequences={}", spans.size());
  for (const Span& span : spans) text += fmt::format(" rows={}@{}", span.rows, span.depth);
  return text;
}

// Uses the second cache layer and the second rope, so that a backend can't assume the first.
Program make_rope_store(const Heads& heads, RandomData& random) {
  Program program;
  program.cache_layers.assign(2, {heads.kv, heads.size});
  Rope rope{heads.has(kHalves) ? Rope::Pairing::kHalves : Rope::Pairing::kAdjacent};
  const int pairs = heads.size / (heads.has(kPartial) ? 4 : 2);
  for (int pair = 0; pair < pairs; ++pair) rope.frequencies.push_back(std::pow(1e4F, -1.0F * pair / pairs));
  if (heads.has(kPartial)) rope.magnitude = 1.2F;
  program.ropes = {{.frequencies = {0.5F}}, rope};
  RopeStore op{
      .qkv = program.add_buffer("qkv", heads.qkv_width()), .heads = heads.query, .cache_layer = 1, .rope = 1};
  if (heads.has(kNorms)) {
    op.query_norm = random.norm(heads.size);
    op.key_norm = random.norm(heads.size);
  }
  program.ops.push_back({op});
  return program;
}

// Where the sequences live: pages in no order, with room for one more position each.
struct Layout {
  StepLimits limits{.rows = 0, .pages = 0};
  std::vector<std::vector<PageId>> pages;  // For each sequence.
};

Layout lay_out(const std::vector<Span>& spans, RandomData& random) {
  Layout layout;
  StepLimits& limits = layout.limits;
  for (const Span& span : spans) {
    const int pages = ceil_div(span.depth + span.rows + 1, kPageTokens);
    layout.pages.emplace_back(pages);
    limits.rows += span.rows;
    limits.pages += pages;
    limits.pages_per_sequence = std::max(limits.pages_per_sequence, pages);
  }
  limits.rows = std::max(limits.rows, std::min(kFillRows, limits.pages * kPageTokens));
  limits.sequences = std::max<int>(spans.size(), limits.rows / kPageTokens);
  const std::vector<PageId> pool = random.shuffled_pages(limits.pages);
  auto next = pool.begin();
  for (std::vector<PageId>& pages : layout.pages) {
    for (PageId& page : pages) page = *next++;
  }
  return layout;
}

Step make_step(const std::vector<Span>& spans, const Layout& layout) {
  Step step;
  for (size_t i = 0; i < spans.size(); ++i) {
    step.sequences.push_back(sequence_in(layout.pages[i], spans[i].depth, spans[i].rows));
    step.tokens.resize(step.tokens.size() + spans[i].rows);
  }
  return step;
}

void run_on_random_rows(const BackendPair& backends, const Heads& heads, const Step& step,
                        RandomData& random) {
  backends.write_buffer(0, random.normals(step.tokens.size() * heads.qkv_width()));
  backends.run(step);
}

// Leaves random keys and values before each sequence's depth, and a former owner's NaNs after it.
void prepare_cache(const BackendPair& backends, const Heads& heads, const std::vector<Span>& spans,
                   const Layout& layout, RandomData& random) {
  std::vector<PageId> whole;
  std::vector<PageId> stale;
  for (size_t i = 0; i < spans.size(); ++i) {
    const auto split = layout.pages[i].begin() + spans[i].depth / kPageTokens;
    whole.insert(whole.end(), layout.pages[i].begin(), split);
    stale.insert(stale.end(), split, layout.pages[i].end());
  }
  for (const Step& step : steps_filling(stale, layout.limits.rows)) {
    const size_t values = step.tokens.size() * heads.qkv_width();
    backends.write_buffer(0, std::vector(values, std::numeric_limits<float>::quiet_NaN()));
    backends.run(step);
  }
  for (const Step& step : steps_filling(whole, layout.limits.rows))
    run_on_random_rows(backends, heads, step, random);
  for (size_t i = 0; i < spans.size(); ++i) {
    const int rest = spans[i].depth % kPageTokens;
    if (rest == 0) continue;
    Step step = plain_step(rest);
    step.sequences[0].pages = {layout.pages[i][spans[i].depth / kPageTokens]};
    run_on_random_rows(backends, heads, step, random);
  }
}

// Checks the step, then one more token of each sequence.
void check_attention(const Heads& heads, std::vector<Span> spans, Trial& trial) {
  Program program = make_rope_store(heads, trial.random);
  const int width = heads.query * heads.size;
  const BufferId out = program.add_buffer("out", width);
  const float scale = kScoreDeviation / std::sqrt(static_cast<float>(heads.size));
  program.ops.push_back({Attention{
      .heads = heads.query, .cache_layer = 1, .scale = scale, .window = heads.window, .out = out}});
  const Layout layout = lay_out(spans, trial.random);
  const BackendPair backends(trial, program, layout.limits);
  prepare_cache(backends, heads, spans, layout, trial.random);

  for (const char* what : {"out", "out of the following step"}) {
    const Step step = make_step(spans, layout);
    const int rows = static_cast<int>(step.tokens.size());
    run_on_random_rows(backends, heads, step, trial.random);
    const std::vector<float> expected = backends.reference->read_buffer(out, rows);
    expect_close(what, backends.tested->read_buffer(out, rows), expected,
                 share_of_size(expected, heads.size, kAttentionTolerance), width);
    for (Span& span : spans) span = {span.depth + span.rows, 1};
  }
}

// The keys and values show only through attention; here the queries are checked directly.
void check_rope(const Heads& heads, Span span, Trial& trial) {
  const Program program = make_rope_store(heads, trial.random);
  const Layout layout = lay_out({span}, trial.random);
  const BackendPair backends(trial, program, layout.limits);
  run_on_random_rows(backends, heads, make_step({span}, layout), trial.random);

  const int width = heads.query * heads.size;
  const auto read_queries = [&](Backend& backend) {
    const std::vector<float> qkv = backend.read_buffer(0, span.rows);
    std::vector<float> queries;
    for (auto row = qkv.begin(); row != qkv.end(); row += heads.qkv_width())
      queries.insert(queries.end(), row, row + width);
    return queries;
  };
  const std::vector<float> expected = read_queries(*backends.reference);
  const float tolerance =
      kRopeTolerance + kRopeToleranceByPosition * static_cast<float>(span.depth + span.rows);
  expect_close("query", read_queries(*backends.tested), expected,
               share_of_size(expected, heads.size, tolerance), width);
}

void add(std::vector<Check>& checks, Level level, const Heads& heads, const std::vector<Span>& spans) {
  checks.push_back({"attention " + describe(heads, spans), level,
                    [heads, spans](Trial& trial) { check_attention(heads, spans, trial); }});
}

void add_rope(std::vector<Check>& checks, Level level, const Heads& heads, Span span) {
  checks.push_back({"rope " + describe(heads, {span}), level,
                    [heads, span](Trial& trial) { check_rope(heads, span, trial); }});
}

std::vector<Span> many_decoding(int sequences) {
  std::vector<Span> spans(sequences);
  for (int i = 0; i < sequences; ++i) spans[i] = {i * 37 % 150, 1};
  return spans;
}

}  // namespace

void add_attention_checks(std::vector<Check>& checks) {
  add_rope(checks, Level::kQuick, {64, 2, 1, kHalves | kNorms}, {40, 3});
  add(checks, Level::kQuick, {64, 2, 1}, {{0, 35}});
  add(checks, Level::kQuick, {128, 2, 1, kHalves | kNorms}, {{37, 1}});
  add(checks, Level::kQuick, {16, 2, 2, kPartial, 20}, {{33, 3}, {0, 2}});

  const std::vector<Heads> shapes = {{16, 3, 3},
                                     {16, 7, 1, kHalves | kPartial, 5},
                                     {64, 8, 2},
                                     {64, 2, 2, kNorms, 100},
                                     {80, 4, 1, kHalves | kPartial},
                                     {80, 2, 2, kPartial | kNorms, 33},
                                     {128, 7, 1, kHalves},
                                     {128, 4, 1, kHalves | kNorms, 64}};
  for (const Heads& heads : shapes) {
    for (const Span span : {Span{0, 1}, {31, 2}, {29, 7}, {45, 64}, {0, 513}, {2500, 1}}) {
      add(checks, Level::kStandard, heads, {span});
      add_rope(checks, Level::kStandard, heads, span);
    }
    add(checks, Level::kStandard, heads, {{300, 1}, {0, 41}, {63, 1}, {0, 1}, {1100, 19}, {96, 2}});
    add_rope(checks, Level::kStandard, heads, {30000, 2});
  }
  add(checks, Level::kStandard, {64, 32, 1}, {{700, 1}, {10, 9}});
  add(checks, Level::kStandard, {64, 9, 3}, many_decoding(33));
  add(checks, Level::kStandard, {128, 14, 2, kHalves}, {{4090, 7}});
  add(checks, Level::kStandard, {64, 4, 1, 0, 1500}, {{3000, 1}, {1490, 40}});

  for (const Heads& heads :
       {Heads{128, 28, 4, kHalves}, {128, 16, 8, kHalves | kNorms}, {64, 32, 4}, {96, 3, 3}}) {
    for (const Span span : {Span{4096, 1}, {16000, 1}, {1000, 130}}) add(checks, Level::kFull, heads, {span});
    add(checks, Level::kFull, heads, many_decoding(64));
  }
}

}  // namespace ruddle::harness
