// Flash attention over pages, on the matrix tile. Built once for each RUDDLE_HEAD_SIZE.
//
// A tile's rows are queries, counted over tokens and then over the heads that share a KV head, so one read
// of a page serves the whole group. Scores are in base 2.
#include "backends/gpu/kernels/activations.h"
#include "backends/gpu/kernels/primitives/tile.h"

namespace ruddle::gpu {
namespace {

constexpr int kHeadSize = RUDDLE_HEAD_SIZE;
constexpr int kSteps = kHeadSize / kTileSize;
constexpr int kHeadQuads = kHeadSize / 4;
constexpr int kPageBytes = cached_head_bytes(kHeadSize);
constexpr int kPartialFloats = partial_attention_floats(kHeadSize);
constexpr float kNoScore = -1e30F;  // Finite, so that differences of peaks are never NaN.

// Four channels of one query's attention over some keys.
struct Partial {
  Float4 weighted = 0;
  float peak = kNoScore;
  float total = 0;

  RUDDLE_INLINE void merge(const float* saved, int channel) {
    const auto other = load<Vector<float, 2>>(saved + kHeadSize);
    const float new_peak = max(peak, other[0]);
    const float own_share = exp2(peak - new_peak), other_share = exp2(other[0] - new_peak);
    weighted = weighted * own_share + load<Float4>(saved + channel) * other_share;
    total = total * own_share + other[1] * other_share;
    peak = new_peak;
  }

  RUDDLE_INLINE void save(float* saved, int channel) const {
    store(saved + channel, weighted);
    if (channel == 0) store(saved + kHeadSize, Vector<float, 2>{peak, total});
  }
};

// A block's run of queries for one KV head.
class Task {
 public:
  RUDDLE_INLINE explicit Task(const AttentionArguments& args) : args_(args), run_(args.runs[block_z()]) {}

  RUDDLE_INLINE int queries() const { return run_.queries; }
  RUDDLE_INLINE int window() const { return args_.window; }
  RUDDLE_INLINE int position(int query) const { return run_.first_position + token(query); }
  RUDDLE_INLINE float* head_in(const Activations& buffer, int query) const {
    const int head = block_y() * args_.group + run_.first_query + query - token(query) * args_.group;
    return row_of(buffer, run_.first_row + token(query)) + head * args_.cache.head_size;
  }

  struct Pages {
    int first;
    int end;
  };

  // This split's share of the pages that any of the queries can see.
  RUDDLE_INLINE Pages pages() const {
    const int first = max(position(0) - window() + 1, 0) / kPageKeys;
    const int count = position(queries() - 1) / kPageKeys + 1 - first;
    const auto boundary = [&](Word split) { return first + static_cast<int>(count * split / args_.splits); };
    return {boundary(block_x()), boundary(block_x() + 1)};
  }

  RUDDLE_INLINE int page_id(int page) const { return args_.page_tables[run_.first_page + page]; }
  RUDDLE_INLINE const char* page_address(int id) const {
    return args_.cache.pages + static_cast<size_t>(id * args_.cache.kv_heads + block_y()) * kPageBytes;
  }

  RUDDLE_INLINE float* saved_split(int query, int split) const {
    const int slot = (block_z() * args_.cache.kv_heads + block_y()) * args_.run_queries + query;
    return args_.partials + (slot * args_.splits + split) * kPartialFloats;
  }

  RUDDLE_INLINE void write_result(int query, int channel, const Partial& partial) const {
    if (channel >= args_.cache.head_size) return;
    store(head_in(args_.out, query) + channel, partial.weighted * reciprocal(partial.total));
  }

  RUDDLE_INLINE void finish_split(int query, int channel, const Partial& partial) const {
    if (args_.splits == 1) {
      write_result(query, channel, partial);
    } else {
      partial.save(saved_split(query, block_x()), channel);
    }
  }

 private:
  RUDDLE_INLINE int token(int query) const {
    return static_cast<Word>(run_.first_query + query) / args_.group;
  }

  const AttentionArguments& args_;
  QueryRun run_;
};

// One wave's 16 queries and their running softmax. Rows past the run's end repeat its last query.
class QueryTile {
 public:
  RUDDLE_INLINE QueryTile(const AttentionArguments& args, const Task& task, int first_query)
      : first_query_(first_query),
        first_position_(task.position(min(first_query, task.queries() - 1))),
        last_position_(task.position(min(first_query + kTileSize, task.queries()) - 1)),
        window_(task.window()) {
    RUDDLE_UNROLL
    for (int i = 0; i < Tile::kLaneRows; ++i) {
      const int query = min(first_query + Tile::row(i), task.queries() - 1);
      positions_[i] = task.position(query);
      peaks_[i] = kNoScore;
      const float* head = task.head_in(args.query, query);
      RUDDLE_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        RUDDLE_UNROLL
        for (int quad = 0; quad < Tile::kLaneQuads; ++quad) {
          // Channels past the head meet keys of zero, so any finite values will do for them.
          const int channel =
              min(step * kTileSize + (Tile::first_quad() + quad) * 4, args.cache.head_size - 4);
          queries_[step][0].quads[i][quad] =
              pack_halves(load<Float4>(head + channel) * (args.scale * kLog2E));
        }
        if (step % 4 == 3) limit_reordering();
      }
    }
  }

  RUDDLE_INLINE void attend(const char* page, int first_key) {
    if (first_key > last_position_) return;
    TileSums scores[kPageKeyTiles][1] = {};
    RUDDLE_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      RUDDLE_UNROLL
      for (int keys = 0; keys < kPageKeyTiles; ++keys) {
        Tile::add_half_products(scores[keys], queries_[step], page + (keys * kSteps + step) * kOperandBytes);
      }
      if (step % kStepsInFlight == kStepsInFlight - 1) limit_reordering();
    }
    if (first_key + kPageKeys - 1 > first_position_ || first_key <= last_position_ - window_)
      mask(scores, first_key);
    to_weights(scores);

    const char* values = page + kPageBytes / 2;
    RUDDLE_UNROLL
    for (int keys = 0; keys < kPageKeyTiles; ++keys) {
      const Tile::Rows weights[1] = {Tile::to_half_rows(scores[keys][0])};
      RUDDLE_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        Tile::add_half_products(weighted_[step], weights, values + (keys * kSteps + step) * kOperandBytes);
        if (step % (2 * kStepsInFlight) == 2 * kStepsInFlight - 1) limit_reordering();
      }
    }
  }

  // Calls visit(query, channel, partial) for each four channels that this lane holds of a real query.
  template <class Visit>
  RUDDLE_INLINE void for_each_partial(int queries, Visit visit) const {
    RUDDLE_UNROLL
    for (int i = 0; i < Tile::kLaneRows; ++i) {
      const float total = Tile::reduce_parts(totals_[i], Add{});
      const int query = first_query_ + Tile::row(i);
      if (query >= queries) continue;
      RUDDLE_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        RUDDLE_UNROLL
        for (int first = 0; first < Tile::kLaneColumns; first += 4) {
          const auto& sums = weighted_[step][0].of_row[i];
          const Float4 four = {sums[first], sums[first + 1], sums[first + 2], sums[first + 3]};
          visit(query, step * kTileSize + Tile::first_column() + first, Partial{four, peaks_[i], total});
        }
      }
    }
  }

 private:
  static constexpr int kStepsInFlight = 8 / Tile::kLaneQuads;  // Bounds the registers that loads take up.

  RUDDLE_INLINE void mask(TileSums (&scores)[kPageKeyTiles][1], int first_key) const {
    RUDDLE_UNROLL
    for (int i = 0; i < Tile::kLaneRows; ++i) {
      const int to_first = positions_[i] - first_key - Tile::first_column();
      for_each_key([&](int keys, int column) RUDDLE_INLINE_LAMBDA {
        // A key in the future wraps around to a huge distance.
        const auto distance = static_cast<Word>(to_first - keys * kTileSize - column);
        auto& row = scores[keys][0].of_row[i];
        row[column] = distance < static_cast<Word>(window_) ? row[column] : -kInfinity;
      });
    }
  }

  RUDDLE_INLINE void to_weights(TileSums (&scores)[kPageKeyTiles][1]) {
    RUDDLE_UNROLL
    for (int i = 0; i < Tile::kLaneRows; ++i) {
      float peak = peaks_[i];
      for_each_key([&](int keys, int column)
                       RUDDLE_INLINE_LAMBDA { peak = max(peak, scores[keys][0].of_row[i][column]); });
      // After the first few pages a new peak is rare, and rescaling costs as much as the rest.
      if (ballot(peak > peaks_[i]) != 0) {
        peak = Tile::reduce_parts(peak, Max{});
        const float shrink = exp2(peaks_[i] - peak);
        peaks_[i] = peak;
        totals_[i] *= shrink;
        RUDDLE_UNROLL
        for (int step = 0; step < kSteps; ++step) weighted_[step][0].of_row[i] *= shrink;
      }
      for_each_key([&](int keys, int column) RUDDLE_INLINE_LAMBDA {
        const float weight = exp2(scores[keys][0].of_row[i][column] - peaks_[i]);
        scores[keys][0].of_row[i][column] = weight;
        totals_[i] += weight;
      });
    }
  }

  template <class Visit>
  RUDDLE_INLINE static void for_each_key(Visit visit) {
    RUDDLE_UNROLL
    for (int keys = 0; keys < kPageKeyTiles; ++keys) {
      RUDDLE_UNROLL
      for (int column = 0; column < Tile::kLaneColumns; ++column) visit(keys, column);
    }
  }

  int first_query_;
  int first_position_;
  int last_position_;
  int window_;
  int positions_[Tile::kLaneRows];
  Tile::Rows queries_[kSteps][1];
  TileSums weighted_[kSteps][1] = {};
  float peaks_[Tile::kLaneRows];
  float totals_[Tile::kLaneRows] = {};  // Over this lane's keys only.
};

}  // namespace

// Grid: splits, by KV heads, by runs of up to 16 queries a wave.
RUDDLE_KERNEL(kPrefillAttentionThreads, kFamily.attention_blocks)
attention_prefill(const AttentionArguments args) {
  const Task task(args);
  const Task::Pages pages = task.pages();
  QueryTile tile(args, task, wave_index() * kTileSize);
  if (pages.first < pages.end) {
    SharedCopy<kPageBytes, kPrefillAttentionThreads> copy;
    copy.start(shared_memory(), task.page_address(task.page_id(pages.first)));
    int next_id = task.page_id(min(pages.first + 1, pages.end - 1));
    RUDDLE_ROLLED
    for (int page = pages.first, stage = 0; page < pages.end; ++page, stage ^= 1) {
      copy.finish();
      sync_block();
      copy.start(shared_memory() + (stage ^ 1) * kPageBytes, task.page_address(next_id));
      next_id = task.page_id(min(page + 2, pages.end - 1));
      tile.attend(shared_memory() + stage * kPageBytes, page * kPageKeys);
    }
    copy.finish();
  }
  tile.for_each_partial(task.queries(),
                        [&](int query, int channel, const Partial& partial)
                            RUDDLE_INLINE_LAMBDA { task.finish_split(query, channel, partial); });
}

// Grid: splits, by KV heads, by runs of up to 16 queries. No page is read twice, so none is copied.
RUDDLE_KERNEL(kDecodeAttentionWaves* kWaveSize, kFamily.attention_blocks)
attention_decode(const AttentionArguments args) {
  const Task task(args);
  const Task::Pages pages = task.pages();
  int page = pages.first + wave_index();
  int id = page < pages.end ? task.page_id(page) : 0;
  QueryTile tile(args, task, 0);
  RUDDLE_ROLLED
  for (; page < pages.end; page += kDecodeAttentionWaves) {
    const char* address = task.page_address(id);
    id = task.page_id(min(page + kDecodeAttentionWaves, pages.end - 1));
    tile.attend(address, page * kPageKeys);
  }

  const auto saved = [](int query, int wave) RUDDLE_INLINE_LAMBDA {
    return shared_memory<float>() + (wave * kTileSize + query) * kPartialFloats;
  };
  tile.for_each_partial(task.queries(),
                        [&](int query, int channel, const Partial& partial)
                            RUDDLE_INLINE_LAMBDA { partial.save(saved(query, wave_index()), channel); });
  sync_block();
  for (int i = thread_index(); i < task.queries() * kHeadQuads; i += kDecodeAttentionWaves * kWaveSize) {
    const int query = i / kHeadQuads, channel = i % kHeadQuads * 4;
    Partial partial;
    RUDDLE_UNROLL
    for (int wave = 0; wave < kDecodeAttentionWaves; ++wave) partial.merge(saved(query, wave), channel);
    task.finish_split(query, channel, partial);
  }
}

// Joins the splits. Grid: a run's queries, by KV heads, by runs.
RUDDLE_KERNEL(kMergeThreads, 2) attention_merge(const AttentionArguments args) {
  constexpr int kTeams = merge_teams(kHeadSize);
  const Task task(args);
  const int query = block_x(), team = thread_index() / kHeadQuads, channel = thread_index() % kHeadQuads * 4;
  if (query >= task.queries()) return;
  if (team < kTeams) {
    Partial partial;
    _Pragma("unroll 4") for (int split = team; split < args.splits; split += kTeams) {
      partial.merge(task.saved_split(query, split), channel);
    }
    partial.save(shared_memory<float>() + team * kPartialFloats, channel);
  }
  sync_block();
  if (team != 0) return;
  Partial partial;
  RUDDLE_UNROLL
  for (int other = 0; other < kTeams; ++other)
    partial.merge(shared_memory<float>() + other * kPartialFloats, channel);
  task.write_result(query, channel, partial);
}

}  // namespace ruddle::gpu
