// Flash attention over pages, on the matrix tile. Built once for each RUDDLE_HEAD_SIZE.
//
// A tile's rows are queries, counted over tokens and then over the heads that share a KV head, so one read
// of a page serves the whole group.
#include "backends/gpu/kernels/attention/expander.h"
#include "backends/gpu/kernels/attention/results.h"

namespace ruddle::gpu {
namespace {

constexpr bool kHasPlainTiles = has_plain_tiles(kFamily, kHeadSize);
constexpr int kLargestCodedTile =
    tile_side_bytes(kHeadSize, kHalfBits) + tile_side_bytes(kHeadSize, kHasPlainTiles ? 8 : kHalfBits);

template <bool decodes>
class Block {
 public:
  static constexpr AttentionShape kShape = attention_shape(kFamily, kHeadSize, decodes);
  static_assert(kShape.shared_bytes(kLargestCodedTile) <= kMaxSharedBytes);

  RUDDLE_INLINE explicit Block(const Task& task)
      : task_(task),
        first_plain_id_(decodes && kHasPlainTiles ? first_page_id(plain_pass()) : 0),
        tile_(task, decodes ? 0 : uniform(wave_index()) / kSlices * kTileSize, buffer(kShape.buffers)) {}

  RUDDLE_INLINE void run() {
    if constexpr (kHasPlainTiles) {
      if (!is_plain()) attend_coded(task_.pass(kMainPool));
      if constexpr (decodes) {
        attend_in_place(plain_pass());
      } else {
        attend_copied(plain_pass());
      }
    } else {
      RUDDLE_ROLLED
      for (int pool = kMainPool; pool <= kExactPool; ++pool) attend_coded(task_.pass(pool));
    }
    // Reading the run again frees its registers for the loops.
    finish_block<kShape.waves, kShape.key_lanes>(Task(task_.args()), tile_);
  }

 private:
  static constexpr int kRoundTiles = kShape.round_tiles;
  static constexpr int kLaneWaves = kShape.waves / kShape.key_lanes;

  RUDDLE_INLINE static int key_lane() { return kShape.key_lanes > 1 ? wave_index() : 0; }
  RUDDLE_INLINE static char* buffer(int index) {
    return shared_memory() + (key_lane() * kShape.buffers + index) * kShape.buffer_bytes;
  }
  RUDDLE_INLINE static void sync_key_lane() { kLaneWaves == 1 ? sync_wave() : sync_block(); }

  // Only a compressed cache has exact pages, so just one pool is plain.
  RUDDLE_INLINE bool is_plain() const { return task_.args().cache.pools[kMainPool].plain != 0; }
  RUDDLE_INLINE Pass plain_pass() const { return task_.pass(is_plain() ? kMainPool : kExactPool); }
  RUDDLE_INLINE static int first_page_id(const Pass& pass) {
    const int tile = pass.first_tile() + key_lane() * kPageKeyTiles;
    return tile < pass.end_tile() ? pass.page_id(tile) : 0;
  }

  // In decode no page is read twice, so none is copied.
  RUDDLE_INLINE void attend_in_place(const Pass& pass) {
    constexpr int kStride = kShape.key_lanes * kPageKeyTiles;
    int tile = pass.first_tile() + key_lane() * kPageKeyTiles, id = first_plain_id_;
    RUDDLE_ROLLED
    for (; tile < pass.end_tile(); tile += kStride) {
      const char* address = pass.address(id, 0);
      id = pass.page_id(tile + kStride);
      tile_.attend<kPageKeyTiles, kOperandBytes>(address, pass.visit(tile));
      if constexpr (kSlices > 1) sync_block();
    }
  }

  RUDDLE_INLINE void attend_copied(const Pass& pass) {
    SharedCopy<kRoundTiles * 2 * kHeadOperands * kOperandBytes, kPrefillAttentionThreads> copy;
    int tile = pass.first_tile();
    if (tile >= pass.end_tile()) return;
    copy.start(buffer(0), pass.address(pass.page_id(tile), tile));
    int next_id = pass.page_id(tile + kRoundTiles);
    RUDDLE_ROLLED
    for (int stage = 0; tile < pass.end_tile(); tile += kRoundTiles, stage ^= 1) {
      copy.finish();
      sync_block();
      copy.start(buffer(stage ^ 1), pass.address(next_id, tile + kRoundTiles));
      next_id = pass.page_id(tile + 2 * kRoundTiles);
      tile_.attend<kRoundTiles, kOperandBytes>(buffer(stage), pass.visit(tile));
    }
    copy.finish();
  }

  RUDDLE_INLINE void attend_coded(const Pass& pass) {
    if (pass.first_tile() + key_lane() * kRoundTiles >= pass.end_tile()) return;
    if constexpr (kShape.copies_codes) {
      attend_copied_codes(pass);
    } else {
      attend_fetched_codes(pass);
    }
    if constexpr (kShape.buffers > 1) sync_key_lane();
  }

  // While one round is attended, the next is there to be expanded and the one after it is on its way.
  RUDDLE_INLINE void attend_copied_codes(const Pass& pass) {
    const int bytes = kRoundTiles * pass.pool().tile_bytes;
    const auto codes = [&](int stage) RUDDLE_INLINE_LAMBDA { return buffer(kShape.buffers) + stage * bytes; };
    const Expander<kLaneWaves, kRoundTiles> expander(pass.pool());
    SharedCopy<kRoundTiles * 2 * kHeadOperands * kOperandBytes, kPrefillAttentionThreads> copy;
    int tile = pass.first_tile();
    copy.start(codes(0), pass.address(pass.page_id(tile), tile), bytes);
    copy.finish();
    copy.start(codes(1), pass.address(pass.page_id(tile + kRoundTiles), tile + kRoundTiles), bytes);
    int later_id = pass.page_id(tile + 2 * kRoundTiles);
    sync_block();
    RUDDLE_ROLLED
    for (int stage = 0; tile < pass.end_tile(); tile += kRoundTiles, stage ^= 1) {
      expander.expand(codes(stage), buffer(stage));
      copy.finish();
      sync_block();
      copy.start(codes(stage), pass.address(later_id, tile + 2 * kRoundTiles), bytes);
      later_id = pass.page_id(tile + 3 * kRoundTiles);
      tile_.attend<kRoundTiles, kExpandedOperandBytes>(buffer(stage), pass.visit(tile));
    }
    copy.finish();
  }

  RUDDLE_INLINE void attend_fetched_codes(const Pass& pass) {
    static_assert(kShape.copies_codes || kRoundTiles == 1);
    constexpr int kStride = kShape.key_lanes;
    int tile = pass.first_tile() + key_lane();
    int id = pass.page_id(tile), next_id = pass.page_id(tile + kStride);
    Expander<kLaneWaves, kRoundTiles> expander(pass.pool());
    expander.fetch(pass.address(id, tile));
    const auto excess = tile_.excess_for(pass.pool().sides[kKeySide].bits < kHalfBits ? kLevelBias : 0);
    RUDDLE_ROLLED
    for (int stage = 0; tile < pass.end_tile(); tile += kStride, stage ^= kShape.buffers - 1) {
      expander.expand_and_fetch(pass.address(id, tile), buffer(stage), pass.address(next_id, tile + kStride));
      id = next_id;
      next_id = pass.page_id(tile + 2 * kStride);
      sync_key_lane();
      tile_.attend_levels(buffer(stage), pass.visit(tile), excess);
      if constexpr (kShape.buffers == 1) sync_key_lane();
    }
  }

  const Task& task_;
  int first_plain_id_;  // Read ahead of the queries, so that the two waits overlap.
  QueryTile tile_;
};

}  // namespace

// Grid of both: splits, by KV heads, by runs.
RUDDLE_KERNEL(kPrefillAttentionThreads, Block<false>::kShape.resident_blocks)
attention_prefill(RUDDLE_INDEXED const AttentionArguments args) {
  const Task task(args);
  Block<false>(task).run();
}

RUDDLE_KERNEL(Block<true>::kShape.waves* kWaveSize, Block<true>::kShape.resident_blocks)
attention_decode(RUDDLE_INDEXED const AttentionArguments args) {
  const Task task(args);
  Block<true>(task).run();
}

// Joins the splits. Grid: blocks of a run's queries, by KV heads, by runs.
RUDDLE_KERNEL(kMergeThreads, 2) attention_merge(RUDDLE_INDEXED const AttentionArguments args) {
  constexpr int kGroups = merge_groups(kHeadSize), kHeadQuads = kHeadSize / 4;
  const Task task(args);
  if (const int teams = merged_queries(args.splits.value); teams > 1) {
    const int own = block_x() * teams + thread_index() / kTeamLanes, query = min(own, task.queries() - 1);
    TeamPartial::join(task.saved_split(query, 0), args.splits.value, kPartialFloats)
        .write_result(task, query, own == query);
    return;
  }
  const int query = block_x(), group = thread_index() / kHeadQuads, channel = thread_index() % kHeadQuads * 4;
  if (query >= task.queries()) return;
  if (group < kGroups) {
    QuadPartial partial;
    _Pragma("unroll 4") for (int split = group; split < args.splits.value; split += kGroups) {
      partial.merge(task.saved_split(query, split), channel);
    }
    partial.save(shared_memory<float>() + group * kPartialFloats, channel);
  }
  sync_block();
  if (wave_index() != 0) return;
  TeamPartial::join(shared_memory<float>(), kGroups, kPartialFloats)
      .write_result(task, query, lane_index() < kTeamLanes);
}

}  // namespace ruddle::gpu
