// One weight format times many tokens, on the matrix tile. Built once for each RUDDLE_FORMAT.
//
// Each wave owns its rows, so weights go from memory straight into its registers and are unpacked there,
// once for all of the block's tokens. Only the activations, which every wave needs, pass through shared
// memory. Where there are too few blocks to fill the GPU, the grid's z splits the columns too.
// With experts or heads, each block looks up its tokens and its matrix.
#include "backends/gpu/kernels/activations.h"
#include "backends/gpu/kernels/packed_formats.h"
#include "backends/gpu/kernels/primitives/tile.h"

namespace ruddle::gpu {
namespace {

template <class Block, Operands operands, GemmShape shape>
class Gemm {
 public:
  RUDDLE_INLINE explicit Gemm(const GemmArguments& args)
      : args_(args),
        matrix_(args.parts.matrix),
        wave_(wave_index()),
        first_tile_((block_y() * shape.waves + wave_) * kRowTiles) {}

  RUDDLE_INLINE void run() {
    const TokenRun run = own_run();
    if (run.tokens == 0) return;
    if (args_.runs != nullptr) {
      const uint64_t address = args_.parts.addresses[run.part];
      if (address == 0) return;
      matrix_.packed = global_pointer(address);
    }
    operands_ = args_.staged.operands + static_cast<size_t>(run.first_tile) * kTileBytes;
    const int chunks = args_.staged.chunks;
    accumulate(chunks * block_z() / args_.splits, chunks * (block_z() + 1) / args_.splits);
    if (args_.splits == 1 || gather_splits()) write_results();
  }

 private:
  static constexpr int kRowTiles = shape.row_tiles;
  static constexpr int kTokenTiles = shape.token_tiles;
  static constexpr int kThreads = shape.waves * kWaveSize;
  static constexpr int kTileBytes = staged_tile_bytes(operands);
  static constexpr int kStageBytes = gemm_stage_bytes(shape, operands);
  static constexpr int kStageTileBytes = kTileBytes / shape.stages;
  static constexpr int kStageGroups = kChunkGroups / shape.stages;
  static_assert(shape.stages == 1 || operands == Operands::kF16, "a tile of bytes ends in its scales");
  static constexpr bool kTrades = trades_weights(kFamily) && operands == Operands::kF16;
  static_assert(!kTrades || kRowTiles == 2);
  static constexpr int kOwnTiles = kTrades ? 1 : kRowTiles;  // Whose weights a lane loads.
  using Format = Packed<Block>;
  using Fragment = typename Format::template Fragment<Tile::kLaneQuads>;

  struct Weights {
    Fragment of[kOwnTiles][Tile::kLaneRows];
  };

  RUDDLE_INLINE TokenRun own_run() const {
    if (args_.runs != nullptr) return args_.runs[block_x()];
    const int tile = block_x() * kTokenTiles;
    return {0, tile, tile * kTileSize, args_.tokens - tile * kTileSize};
  }

  // Calls visit(row tile, lane row) for each row that this lane owns.
  template <int tiles = kRowTiles, class Visit>
  RUDDLE_INLINE static void for_each_row(Visit visit) {
    RUDDLE_UNROLL
    for (int tile = 0; tile < tiles; ++tile) {
      RUDDLE_UNROLL
      for (int i = 0; i < Tile::kLaneRows; ++i) visit(tile, i);
    }
  }

  RUDDLE_INLINE Weights load_weights(int chunk) const {
    Weights weights;
    for_each_row<kOwnTiles>([&](int tile, int i) RUDDLE_INLINE_LAMBDA {
      // Tiles past the matrix repeat its last one; their results are dropped.
      const int valid_tile = min(first_tile_ + (kTrades ? Tile::part() : tile), matrix_.tiles - 1);
      const char* unit = unit_address<Block>(matrix_, valid_tile, chunk >> 1);
      weights.of[tile][i].load(unit, Tile::row(i), chunk & 1, Tile::first_quad());
    });
    return weights;
  }

  RUDDLE_INLINE const char* staged_chunk(int chunk) const {
    return operands_ + static_cast<size_t>(chunk * args_.staged.token_tiles) * kTileBytes;
  }

  RUDDLE_INLINE void accumulate(int first_chunk, int end_chunk) {
    // Where a stage is a piece of each tile, every wave copies whole pieces, so that few addresses serve.
    constexpr int kTeams = shape.stages > 1 ? shape.waves : 1;
    static_assert(kTokenTiles % kTeams == 0);
    SharedCopy<kStageBytes / kTeams, kThreads / kTeams, kStageTileBytes, kTileBytes> copy;
    const auto start_copy = [&](int turn, int chunk, int stage) RUDDLE_INLINE_LAMBDA {
      const int tile = kTeams > 1 ? wave_ * (kTokenTiles / kTeams) : 0;
      copy.start(shared_memory() + turn * kStageBytes + tile * kStageTileBytes,
                 staged_chunk(chunk) + tile * kTileBytes + stage * kStageTileBytes);
    };
    start_copy(0, first_chunk, 0);
    Weights next;
    if constexpr (shape.prefetch_weights) next = load_weights(first_chunk);
    RUDDLE_ROLLED
    for (int chunk = first_chunk, turn = 0; chunk < end_chunk; ++chunk) {
      const Weights weights = shape.prefetch_weights ? next : load_weights(chunk);
      // The last turn fetches its own chunk again: cheaper than a branch around the loads.
      const int following = min(chunk + 1, end_chunk - 1);
      RUDDLE_UNROLL
      for (int stage = 0; stage < shape.stages; ++stage, turn ^= 1) {
        copy.finish();
        sync_block();
        const bool is_last = stage + 1 == shape.stages;
        start_copy(turn ^ 1, is_last ? following : chunk, is_last ? 0 : stage + 1);
        if (shape.prefetch_weights && is_last) next = load_weights(following);
        RUDDLE_UNROLL
        for (int group = stage * kStageGroups; group < (stage + 1) * kStageGroups; ++group) {
          if constexpr (operands == Operands::kF16) {
            add_half_group(weights, group, shared_memory() + turn * kStageBytes);
          } else {
            add_byte_group(weights, group, shared_memory() + turn * kStageBytes);
          }
        }
      }
    }
    copy.finish();
  }

  RUDDLE_INLINE void add_half_group(const Weights& weights, int group, const char* stage) {
    RUDDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      limit_reordering();
      Tile::Rows rows[kRowTiles];
      for_each_row<kOwnTiles>([&](int tile, int i) RUDDLE_INLINE_LAMBDA {
        RUDDLE_UNROLL
        for (int quad = 0; quad < Tile::kLaneQuads; ++quad) {
          rows[tile].quads[i][quad] = weights.of[tile][i].halves(quad, group, half);
        }
      });
      if constexpr (kTrades) trade(rows);
      const char* operand = stage + (group % kStageGroups * 2 + half) * kOperandBytes;
      RUDDLE_UNROLL
      for (int tokens = 0; tokens < kTokenTiles; ++tokens)
        Tile::add_half_products(sums_[tokens], rows, operand + tokens * kStageTileBytes);
    }
  }

  // Each half of the wave has unpacked one of two tiles, into rows[0]. This gives both to both.
  RUDDLE_INLINE void trade(Tile::Rows (&rows)[kRowTiles]) const {
    struct Planes {
      Word4 of[2];
    };
    char* place = shared_memory() + 2 * kStageBytes + wave_ * 2 * kOperandBytes + Tile::row(0) * 16;
    const auto own = bits_as<Planes>(rows[0]);
    sync_wave();
    RUDDLE_UNROLL
    for (int plane = 0; plane < 2; ++plane)
      store(place + Tile::part() * kOperandBytes + plane * kPlaneBytes, own.of[plane]);
    sync_wave();
    RUDDLE_UNROLL
    for (int tile = 0; tile < 2; ++tile) {
      const char* start = place + tile * kOperandBytes;
      rows[tile] = bits_as<Tile::Rows>(Planes{load<Word4>(start), load<Word4>(start + kPlaneBytes)});
    }
  }

  RUDDLE_INLINE void add_byte_group(const Weights& weights, int group, const char* stage) {
    limit_reordering();
    Tile::Rows rows[kRowTiles];
    GroupScale scales[kRowTiles][Tile::kLaneRows];
    for_each_row([&](int tile, int i) RUDDLE_INLINE_LAMBDA {
      const Fragment& fragment = weights.of[tile][i];
      scales[tile][i] = fragment.scale_of(group);
      RUDDLE_UNROLL
      for (int quad = 0; quad < Tile::kLaneQuads; ++quad) {
        rows[tile].quads[i][quad] = {fragment.bytes(quad, group, 0), fragment.bytes(quad, group, 1)};
      }
    });
    RUDDLE_UNROLL
    for (int tokens = 0; tokens < kTokenTiles; ++tokens) {
      add_scaled_products(sums_[tokens], rows, scales, group, stage + tokens * kTileBytes);
      limit_reordering();
    }
  }

  RUDDLE_INLINE static void add_scaled_products(TileSums (&sums)[kRowTiles],
                                                const Tile::Rows (&rows)[kRowTiles],
                                                const GroupScale (&scales)[kRowTiles][Tile::kLaneRows],
                                                int group, const char* staged_tile) {
    constexpr int kSpans = kGroupWeights / Block::kScaleSpan;
    Tile::Sums<int> products[kSpans][kRowTiles];
    Tile::byte_products(products, rows, staged_tile + group * kOperandBytes);
    Tile::Sums<int> input_sums[kSpans][1];
    if constexpr (kHasHalfOffsets<Block>) {
      Tile::Rows ones[1];
      for (auto& quads : ones[0].quads) {
        for (Word2& quad : quads) quad = 0x01010101;
      }
      Tile::byte_products(input_sums, ones, staged_tile + group * kOperandBytes);
    }
    const auto* inputs =
        reinterpret_cast<const ActivationScale*>(staged_tile + kChunkGroups * kOperandBytes) +
        group * kTileSize + Tile::first_column();
    RUDDLE_UNROLL
    for (int column = 0; column < Tile::kLaneColumns; ++column) {
      const auto pair = load<Float4>(inputs + column / 2 * 2);
      const ActivationScale input = {pair[column % 2 * 2], pair[column % 2 * 2 + 1]};
      for_each_row([&](int tile, int i) RUDDLE_INLINE_LAMBDA {
        const GroupScale& scale = scales[tile][i];
        const auto biased = [&](const Tile::Sums<int>& of) RUDDLE_INLINE_LAMBDA {
          return bits_as<float>(static_cast<int>(of.of_row[i][column]));
        };
        // Scales have few enough bits for this to be exact, so the biases cancel.
        float scaled = (kSpans == 1 ? scale.of_half[0] : scale.of_half[0] + scale.of_half[1]) *
                       (-kProductBias * Format::kCodePerByte);
        RUDDLE_UNROLL
        for (int span = 0; span < kSpans; ++span)
          scaled = __builtin_fmaf(biased(products[span][tile]), scale.of_half[span] * Format::kCodePerByte,
                                  scaled);
        if constexpr (kHasHalfOffsets<Block>)
          scaled += first_half_excess(scale) * (biased(input_sums[0][0]) - kProductBias);
        float sum = sums[tile].of_row[i][column] + scaled * input.step;
        if constexpr (Block::kHasOffset) sum += scale.offsets[1] * input.sum;
        sums[tile].of_row[i][column] = sum;
      });
    }
  }

  // Every split saves its sums; the last to finish adds them up, in a fixed order, and returns true.
  RUDDLE_INLINE bool gather_splits() {
    constexpr int kPieces = sizeof(sums_) / sizeof(Float4);
    const int block = block_y() * args_.token_blocks + block_x();
    Float4* saved = reinterpret_cast<Float4*>(args_.partial_sums) + block * args_.splits * kPieces * kThreads;
    const auto for_each_piece = [&](int split, auto visit) RUDDLE_INLINE_LAMBDA {
      Float4* start = saved + split * kPieces * kThreads + thread_index();
      RUDDLE_UNROLL
      for (int piece = 0; piece < kPieces; ++piece) {
        visit(start[piece * kThreads], reinterpret_cast<Float4*>(sums_)[piece]);
        if (piece % 8 == 7) limit_reordering();
      }
    };
    for_each_piece(block_z(), [](Float4& memory, Float4& own) RUDDLE_INLINE_LAMBDA {
      memory = own;
      own = 0;
    });
    if (!arrives_last(args_.arrivals + block, args_.splits)) return false;
    for (int split = 0; split < args_.splits; ++split) {
      for_each_piece(split, [](Float4& memory, Float4& own) RUDDLE_INLINE_LAMBDA { own += memory; });
    }
    return true;
  }

  RUDDLE_INLINE void write_results() {
    const TokenRun run = own_run();  // Again, as the main loop has no registers to spare.
    const float* own_scales = args_.staged.row_scales + run.first_tile * kTileSize;
    float* out = row_of(args_.epilogue.out, run.first_row) + matrix_.first_output + run.part * args_.out_step;
    RUDDLE_UNROLL
    for (int tokens = 0; tokens < kTokenTiles; ++tokens) {
      const int first_token = tokens * kTileSize + Tile::first_column();
      const auto row_scales = load<Vector<float, Tile::kLaneColumns>>(own_scales + first_token);
      for_each_row([&](int tile, int i)
                       RUDDLE_INLINE_LAMBDA { sums_[tokens][tile].of_row[i] *= row_scales; });
      if (matrix_.bias != nullptr) add_bias(sums_[tokens], run.part);
      write_tokens(sums_[tokens], out + first_token * args_.epilogue.out.stride, run.tokens - first_token);
      limit_reordering();
    }
  }

  RUDDLE_INLINE void add_bias(TileSums (&sums)[kRowTiles], int part) const {
    const float* bias = matrix_.bias + part * matrix_.tiles * kTileSize;
    for_each_row([&](int tile, int i) RUDDLE_INLINE_LAMBDA {
      sums[tile].of_row[i] += bias[min(first_tile_ + tile, matrix_.tiles - 1) * kTileSize + Tile::row(i)];
    });
  }

  RUDDLE_INLINE void write_tokens(TileSums (&sums)[kRowTiles], float* first_row, int rows) const {
    const Epilogue& epilogue = args_.epilogue;
    const int per_tile = epilogue.gated ? kGatedRows : kTileSize;
    // Calls visit(row tile, lane row, column, its place) for each result that exists.
    const auto for_each_result = [&](auto visit) RUDDLE_INLINE_LAMBDA {
      for_each_row([&](int tile, int i) RUDDLE_INLINE_LAMBDA {
        const int index = (first_tile_ + tile) * per_tile + Tile::row(i);
        if (Tile::row(i) >= per_tile || index >= matrix_.outputs) return;
        RUDDLE_UNROLL
        for (int column = 0; column < Tile::kLaneColumns; ++column) {
          if (column < rows) visit(tile, i, column, first_row[column * epilogue.out.stride + index]);
        }
      });
    };

    if (epilogue.gated) {
      RUDDLE_UNROLL
      for (int tile = 0; tile < kRowTiles; ++tile) {
        RUDDLE_UNROLL
        for (int column = 0; column < Tile::kLaneColumns; ++column) {
          sums[tile].of_row[0][column] =
              gated(epilogue.gating, sums[tile].of_row[0][column], Tile::eight_rows_down(sums[tile], column));
        }
      }
    }
    // All the loads come before the first store, so that they overlap.
    if (epilogue.add_to_out) {
      TileSums residuals[kRowTiles] = {};
      for_each_result([&](int tile, int i, int column, float& out)
                          RUDDLE_INLINE_LAMBDA { residuals[tile].of_row[i][column] = out; });
      for_each_row([&](int tile, int i)
                       RUDDLE_INLINE_LAMBDA { sums[tile].of_row[i] += residuals[tile].of_row[i]; });
    }
    for_each_result([&](int tile, int i, int column, float& out)
                        RUDDLE_INLINE_LAMBDA { out = sums[tile].of_row[i][column]; });
  }

  const GemmArguments& args_;
  Matrix matrix_;
  const char* operands_ = nullptr;  // The block's share of the first chunk.
  int wave_;                        // Read once, as compilers leave that in the loop.
  int first_tile_;
  TileSums sums_[kTokenTiles][kRowTiles] = {};
};

#define RUDDLE_PASTE(a, b) a##b
#define RUDDLE_BLOCK_OF(format) RUDDLE_PASTE(Block, format)
using FormatBlock = RUDDLE_BLOCK_OF(RUDDLE_FORMAT);

// An unused place in the family's table gives an empty kernel.
template <GemmShape shape>
RUDDLE_INLINE void run_shape(const GemmArguments& args) {
  if constexpr (shape.waves > 0)
    Gemm<FormatBlock, FormatBlock::kQuantized ? shape.operands : Operands::kF16, shape>(args).run();
}

constexpr int at_least_one(int count) { return count > 0 ? count : 1; }

}  // namespace

// Grid: blocks of tokens, by blocks of rows, by splits.
#define RUDDLE_GEMM(index)                                             \
  RUDDLE_KERNEL(at_least_one(kFamily.shapes[index].waves) * kWaveSize, \
                at_least_one(kFamily.shapes[index].resident_blocks))   \
  gemm_##index(const GemmArguments args) { run_shape<kFamily.shapes[index]>(args); }

RUDDLE_GEMM(0)
RUDDLE_GEMM(1)
RUDDLE_GEMM(2)
RUDDLE_GEMM(3)
RUDDLE_GEMM(4)
RUDDLE_GEMM(5)
static_assert(kMostShapes == 6);

}  // namespace ruddle::gpu
