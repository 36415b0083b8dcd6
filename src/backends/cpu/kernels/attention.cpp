// Flash attention over f16 pages, and what writes them.
#include "backends/cpu/kernels/declarations.h"
#include "backends/cpu/kernels/isa.h"

namespace ruddle::cpu::RUDDLE_ISA {
namespace {

constexpr int kTileWidth = 2 * kLanes;
// The softmax is updated once a block. A block's keys and values stay in cache for all the queries.
constexpr int kBlockPositions = 4 * kPagePositions;
constexpr float kInfinity = __builtin_inff();
static_assert(kHeadPadding % kTileWidth == 0 && kPagePositions % kTileWidth == 0);

template <class T>
struct Matrix {
  T* data;
  int stride;

  RUDDLE_INLINE T* row(int index) const { return data + index * stride; }
};

// out[rows][kTileWidth] += left[rows][depth] * right[depth][kTileWidth]. Meanwhile it prefetches as many
// halves as it reads, from `upcoming` on.
template <int rows>
RUDDLE_INLINE void add_product(Matrix<const float> left, Matrix<const Half> right, int depth,
                               Matrix<float> out, const Half* upcoming) {
  Floats sums[rows][2];
#pragma unroll
  for (int row = 0; row < rows; ++row) {
    sums[row][0] = load_floats(out.row(row));
    sums[row][1] = load_floats(out.row(row) + kLanes);
  }
  for (int i = 0; i < depth; ++i) {
    prefetch<1>(upcoming, i * kTileWidth * sizeof(Half));
    const Floats first = load_floats(right.row(i));
    const Floats second = load_floats(right.row(i) + kLanes);
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      sums[row][0] += first * left.row(row)[i];
      sums[row][1] += second * left.row(row)[i];
    }
  }
#pragma unroll
  for (int row = 0; row < rows; ++row) {
    store(out.row(row), sums[row][0]);
    store(out.row(row) + kLanes, sums[row][1]);
  }
}

RUDDLE_INLINE const Half* values_at(const AttentionWork& work, int position) {
  return work.pool + work.pages[position / kPagePositions] * work.page_values;
}

RUDDLE_INLINE const Half* keys_at(const AttentionWork& work, int position) {
  return values_at(work, position) + kPagePositions * work.head_size;
}

// Turns a query's scores for the whole pages in `paged` into weights, and brings its sums to their scale.
void update_softmax(const AttentionWork& work, int query, PositionRange paged, float* scores) {
  const int count = paged.end - paged.begin;
  const PositionRange visible = work.visible[query];
  for (int i = 0; i < min(visible.begin - paged.begin, count); ++i) scores[i] = -kInfinity;
  for (int i = max(visible.end - paged.begin, 0); i < count; ++i) scores[i] = -kInfinity;

  Floats maxima = work.best[query];
  for (int i = 0; i < count; i += kLanes) maxima = max(maxima, load_floats(scores + i));
  const float best = max_of(maxima);
  Floats totals = 0;
  for (int i = 0; i < count; i += kLanes) {
    const Floats weights = exponential(load_floats(scores + i) - best);
    store(scores + i, weights);
    totals += weights;
  }
  if (best != work.best[query]) {
    const Floats shrink = exponential(Floats(work.best[query] - best));
    const int width = round_up(work.head_size, kHeadPadding);
    float* sums = work.sums + query * width;
    for (int i = 0; i < width; i += kLanes) store(sums + i, load_floats(sums + i) * shrink);
    work.totals[query] *= shrink[0];
    work.best[query] = best;
  }
  work.totals[query] += sum_of(totals);
}

// Takes `rows` queries from `first` through the positions of `range`, which lie in one block.
template <int rows>
[[gnu::noinline]] void attend_block(const AttentionWork& work, int first, PositionRange range) {
  const int head_size = work.head_size;
  const PositionRange paged{range.begin / kPagePositions * kPagePositions,
                            round_up(range.end, kPagePositions)};
  alignas(Floats) float scores[rows][kBlockPositions] = {};
  for (int position = paged.begin; position < range.end; position += kTileWidth) {
    const int slot = position % kPagePositions;
    add_product<rows>({work.queries + first * head_size, head_size},
                      {keys_at(work, position) + slot, kPagePositions}, head_size,
                      {&scores[0][position - paged.begin], kBlockPositions},
                      values_at(work, position) + slot * head_size);
  }
  for (int row = 0; row < rows; ++row) update_softmax(work, first + row, paged, scores[row]);

  // Slots outside the range may hold NaN, so they are skipped rather than given no weight. Reading past a
  // value's end stays within the page, and reaches only the padding of the sums.
  const int width = round_up(head_size, kHeadPadding);
  const int last_position = work.visible[work.count - 1].end - 1;
  for (int page_start = paged.begin; page_start < range.end; page_start += kPagePositions) {
    const int begin = max(page_start, range.begin);
    const int end = min(page_start + kPagePositions, range.end);
    const Half* values = values_at(work, begin) + (begin - page_start) * head_size;
    const Half* later_keys = keys_at(work, min(page_start + kBlockPositions, last_position));
    for (int channel = 0; channel < head_size; channel += kTileWidth) {
      add_product<rows>({&scores[0][begin - paged.begin], kBlockPositions}, {values + channel, head_size},
                        end - begin, {work.sums + first * width + channel, width},
                        later_keys + channel * kPagePositions);
    }
  }
}

}  // namespace

void attend(const AttentionWork& work) {
  for (int query = 0; query < work.count; ++query) {
    work.best[query] = -__FLT_MAX__;  // Finite, so that a query that sees nothing gets weights of 0.
    work.totals[query] = 0;
  }
  __builtin_memset(work.sums, 0, sizeof(float) * work.count * round_up(work.head_size, kHeadPadding));

  const int tile_rows = ceil_div(work.count, ceil_div(work.count, kAttentionTileRows));
  const int end = work.visible[work.count - 1].end;
  for (int block = work.visible[0].begin / kPagePositions * kPagePositions; block < end;
       block += kBlockPositions) {
    for (int first = 0; first < work.count; first += tile_rows) {
      const int count = min(tile_rows, work.count - first);
      const PositionRange range{max(block, work.visible[first].begin),
                                min(block + kBlockPositions, work.visible[first + count - 1].end)};
      if (range.begin >= range.end) continue;
      with_constant<kAttentionTileRows>(count, [&](auto rows) { attend_block<rows>(work, first, range); });
    }
  }
}

void rotate(const Rotation& rotation, float* head) {
  const auto turn = [&](int pair, float& first, float& second) RUDDLE_INLINE_LAMBDA {
    const float turned_first = first * rotation.cosines[pair] - second * rotation.sines[pair];
    second = first * rotation.sines[pair] + second * rotation.cosines[pair];
    first = turned_first;
  };
  const ptrdiff_t pairs = rotation.pairs;
  if (rotation.adjacent) {
#pragma clang loop interleave_count(1)
    for (int pair = 0; pair < pairs; ++pair) turn(pair, head[2 * pair], head[2 * pair + 1]);
  } else {
#pragma clang loop interleave_count(1)
    for (int pair = 0; pair < pairs; ++pair) turn(pair, head[pair], head[pair + pairs]);
  }
}

void store_in_page(const float* key, const float* value, int head_size, int slot, Half* head_in_page) {
  Half* keys = head_in_page + kPagePositions * head_size;
  for (int i = 0; i < head_size; ++i) head_in_page[slot * head_size + i] = to_half(value[i]);
  for (int i = 0; i < head_size; ++i) keys[i * kPagePositions + slot] = to_half(key[i]);
}

}  // namespace ruddle::cpu::RUDDLE_ISA
