// Norms each token's input and writes it as a matrix product's column operands. Grid: tokens, by picks.
#include "backends/gpu/kernels/activations.h"
#include "backends/gpu/kernels/primitives/tile.h"

namespace ruddle::gpu {
namespace {

struct Task {
  const float* in;
  Word slot;
};

RUDDLE_INLINE Task own_task(const StageArguments& args) {
  if (args.placements == nullptr) return {row_of(args.in, block_x()), static_cast<Word>(block_x())};
  const Placement place = args.placements[block_x() * args.picks + block_y()];
  return {row_of(args.in, args.reads_picks ? place.row : block_x()) + block_y() * args.in_step,
          static_cast<Word>(place.slot)};
}

RUDDLE_INLINE char* staged_tile(const StagedActivations& staged, Operands operands, Word slot, int column) {
  const int tile = column / kChunkWeights * staged.token_tiles + slot / kTileSize;
  return staged.operands + static_cast<size_t>(tile) * staged_tile_bytes(operands);
}

// Calls visit(column, four inputs, the same times the norm's weights) for this thread's share of the row.
// Neighbouring lanes take neighbouring quads, so that a load or store touches few lines.
template <class Visit>
RUDDLE_INLINE void for_each_quad(const StageArguments& args, const Task& task, Visit visit) {
  constexpr int kInFlight = 4, kStep = 4 * kRowThreads;
  const int end = args.staged.chunks * kChunkWeights;
  for (int first = 4 * thread_index(); first < end; first += kInFlight * kStep) {
    Float4 inputs[kInFlight], weights[kInFlight];
    RUDDLE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const int column = first + i * kStep;
      const bool exists = column < args.in.width;
      inputs[i] = exists ? load<Float4>(task.in + column) : 0;
      weights[i] = exists && args.norm.weight != nullptr ? load<Float4>(args.norm.weight + column) : 1;
    }
    RUDDLE_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kStep < end) visit(first + i * kStep, inputs[i], inputs[i] * weights[i]);
    }
  }
}

RUDDLE_INLINE void write_row_scale(const StageArguments& args, Word slot, float own_squares, float scale) {
  const float squares = reduce_block<kRowThreads>(own_squares, shared_memory<float>(), Add{});
  if (thread_index() == 0)
    args.staged.row_scales[slot] = scale * norm_factor(args.norm, squares, args.in.width);
}

}  // namespace

RUDDLE_KERNEL(kRowThreads, 4) stage_f16(const StageArguments args) {
  const Task task = own_task(args);
  float squares = 0, largest = 0;
  for_each_quad(args, task, [&](int, Float4 inputs, Float4 weighted) RUDDLE_INLINE_LAMBDA {
    squares += sum_of(inputs * inputs);
    RUDDLE_UNROLL
    for (int i = 0; i < 4; ++i) largest = max(largest, abs(weighted[i]));
  });
  // Activations outgrow f16, so each row is scaled by the power of two that puts its peak just below 2^15.
  largest = reduce_block<kRowThreads>(largest, shared_memory<float>(), Max{});
  const int exponent = max(static_cast<int>(bits_as<Word>(largest) >> 23) - 14, 1);
  const auto scale = bits_as<float>(exponent << 23), inverse = bits_as<float>((254 - exponent) << 23);

  for_each_quad(args, task, [&](Word column, Float4, Float4 weighted) RUDDLE_INLINE_LAMBDA {
    char* operand = staged_tile(args.staged, Operands::kF16, task.slot, column) +
                    column % kChunkWeights / 16 * kOperandBytes;
    store(operand + Tile::quad_offset(task.slot % kTileSize, column / 4 % 4),
          pack_halves(weighted.xzyw * inverse));
  });
  write_row_scale(args, task.slot, squares, scale);
}

RUDDLE_KERNEL(kRowThreads, 4) stage_int8(const StageArguments args) {
  const Task task = own_task(args);
  const int token = task.slot % kTileSize, end = args.staged.chunks * kChunkWeights;
  constexpr int kColumnsPerTurn = kRowThreads * 16;
  float squares = 0;
  for (int turn = 0; turn < end; turn += kColumnsPerTurn) {
    const int column = turn + thread_index() * 16;
    const HalfGroup values(task.in, args.in.width, args.norm, column);
    squares += values.squares;
    Word4 bytes;
    const ActivationScale scale = values.quantize(bytes);
    if (column >= end) continue;
    char* tile = staged_tile(args.staged, Operands::kInt8, task.slot, column);
    const int group = column % kChunkWeights / kGroupWeights, half = thread_index() % 2;
    RUDDLE_UNROLL
    for (int quad = 0; quad < 4; ++quad) {
      store<Word>(tile + group * kOperandBytes + Tile::quad_offset(token, quad) + half * 4, bytes[quad]);
    }
    if (half == 0)
      reinterpret_cast<ActivationScale*>(tile + 4 * kOperandBytes)[group * kTileSize + token] = scale;
  }
  write_row_scale(args, task.slot, squares, 1);
}

}  // namespace ruddle::gpu
