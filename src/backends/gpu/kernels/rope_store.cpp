// Norms and turns Q and K, and writes K and V into their page. A wave takes one head of one row.
#include "backends/gpu/kernels/activations.h"
#include "backends/gpu/kernels/primitives/tile.h"

namespace ruddle::gpu {
namespace {

struct Rotation {
  float cosine;
  float sine;
};

// The host gives angles as fractions of a turn, so wrapping the product reduces them exactly at any
// position. What is left is within an eighth of a turn of an axis, where short series reach f32 precision.
RUDDLE_INLINE Rotation rotation_at(uint64_t turns_per_position, int position) {
  const auto phase = static_cast<Word>((turns_per_position * static_cast<Word>(position)) >> 32);
  const Word quadrant = (phase + (1U << 29)) >> 30;
  const float x = static_cast<float>(static_cast<int>(phase - (quadrant << 30))) * (6.283185307F * 0x1p-32F);
  const float x2 = x * x;
  const float sine =
      x + x * x2 * (-1.0F / 6 + x2 * (1.0F / 120 + x2 * (-1.0F / 5040 + x2 * (1.0F / 362880))));
  const float cosine = 1 + x2 * (-0.5F + x2 * (1.0F / 24 + x2 * (-1.0F / 720 + x2 * (1.0F / 40320))));
  const Rotation near = (quadrant & 1) != 0 ? Rotation{-sine, cosine} : Rotation{cosine, sine};
  return (quadrant & 2) != 0 ? Rotation{-near.cosine, -near.sine} : near;
}

// Calls write(channel, value) for each channel of the normed, turned head.
template <class Write>
RUDDLE_INLINE void turn_head(const RopeStoreArguments& args, const float* head, Norm norm, int position,
                             Write write) {
  const int size = args.cache.head_size;
  float factor = 1;
  if (norm.weight != nullptr) {
    float squares = 0;
    for (int channel = lane_index(); channel < size; channel += kWaveSize)
      squares += head[channel] * head[channel];
    factor = norm_factor(norm, reduce_lanes(squares, Add{}), size);
  }
  for (int pair = lane_index(); pair < size / 2; pair += kWaveSize) {
    const bool turned = pair < args.pairs, apart = turned && !args.adjacent_pairs;
    const int first = apart ? pair : 2 * pair, second = apart ? pair + args.pairs : 2 * pair + 1;
    float a = head[first], b = head[second];
    if (norm.weight != nullptr) {
      a *= factor * norm.weight[first];
      b *= factor * norm.weight[second];
    }
    const Rotation rotation = turned ? rotation_at(args.turns[pair], position) : Rotation{1, 0};
    const float magnitude = turned ? args.magnitude : 1;
    write(first, magnitude * (a * rotation.cosine - b * rotation.sine));
    write(second, magnitude * (a * rotation.sine + b * rotation.cosine));
  }
}

// One KV head of one page, as layouts.h describes it.
class CachedHead {
 public:
  RUDDLE_INLINE CachedHead(const CachedHeads& cache, int page, int kv_head)
      : steps_(cache.padded_head_size / kTileSize),
        start_(cache.pages + (static_cast<size_t>(page) * cache.kv_heads + kv_head) *
                                 cached_head_bytes(cache.padded_head_size)) {}

  RUDDLE_INLINE void set_key(int key, int channel, float value) const {
    set(key / kTileSize * steps_ + channel / kTileSize, key, channel, value);
  }

  RUDDLE_INLINE void set_value(int key, int channel, float value) const {
    set((kPageKeyTiles + key / kTileSize) * steps_ + channel / kTileSize, channel, key, value);
  }

 private:
  RUDDLE_INLINE void set(int operand, int column, int k, float value) const {
    const int offset = Tile::quad_offset(column % kTileSize, k % kTileSize / 4) + k % 4 * 2;
    store(start_ + operand * kOperandBytes + offset, to_half(value).bits);
  }

  int steps_;
  char* start_;
};

}  // namespace

// Grid: rows, by blocks of heads.
RUDDLE_KERNEL(kRowThreads, 4) rope_store(const RopeStoreArguments args) {
  const int index = block_y() * (kRowThreads / kWaveSize) + wave_index();
  const int kv_heads = args.cache.kv_heads;
  if (index >= args.heads + 2 * kv_heads) return;
  const RowInput row = args.rows[block_x()];
  const int key = row.position & (kPageKeys - 1);
  float* head = row_of(args.qkv, block_x()) + index * args.cache.head_size;

  if (index < args.heads) {
    turn_head(args, head, args.query_norm, row.position,
              [&](int channel, float value) RUDDLE_INLINE_LAMBDA { head[channel] = value; });
  } else if (index < args.heads + kv_heads) {
    const CachedHead cached(args.cache, row.page, index - args.heads);
    turn_head(args, head, args.key_norm, row.position,
              [&](int channel, float value) RUDDLE_INLINE_LAMBDA { cached.set_key(key, channel, value); });
  } else {
    const CachedHead cached(args.cache, row.page, index - args.heads - kv_heads);
    // Attention multiplies whole pages, and a weight of zero would not cancel a stale NaN. So a sequence's
    // last row clears the rest of its page.
    const int end = row.ends_sequence != 0 ? kPageKeys : key + 1;
    for (int channel = lane_index(); channel < args.cache.head_size; channel += kWaveSize) {
      cached.set_value(key, channel, head[channel]);
      for (int later = key + 1; later < end; ++later) cached.set_value(later, channel, 0);
    }
  }
}

}  // namespace ruddle::gpu
