// The ops that only move or combine values within a row. Grid: rows.
#include "backends/gpu/kernels/activations.h"
#include "backends/gpu/kernels/packed_formats.h"

namespace ruddle::gpu {

RUDDLE_KERNEL(kRowThreads, 4) embed(const EmbedArguments args) {
  const Token token = resolve_token(args.rows[block_x()].token, args.sampled);
  float* out = row_of(args.out, block_x());
  visit_format(args.table.type, [&]<class Block>() RUDDLE_INLINE_LAMBDA {
    const int slice = thread_index() % kChunkSlices;
    RUDDLE_ROLLED
    for (int chunk = thread_index() / kChunkSlices; chunk * kChunkWeights < args.out.width;
         chunk += kRowThreads / kChunkSlices) {
      typename Packed<Block>::template Fragment<1> fragment;
      fragment.load(unit_address<Block>(args.table, token / kTileSize, chunk / 2), token % kTileSize,
                    chunk % 2, slice);
      RUDDLE_UNROLL
      for (int quad = 0; quad < 2 * kChunkGroups; ++quad) {
        const int column = chunk * kChunkWeights + quad * 16 + slice * 4;
        if (column < args.out.width) store(out + column, fragment.floats(0, quad / 2, quad % 2));
      }
    }
  });
}

RUDDLE_KERNEL(kRowThreads, 4) select_outputs(const SelectArguments args) {
  const float* in = row_of(args.in, args.rows[block_x()]);
  float* out = row_of(args.out, block_x());
  for (int column = thread_index() * 4; column < args.out.width; column += kRowThreads * 4) {
    store(out + column, load<Float4>(in + column));
  }
}

// For gate and up weights of different formats, which can't share a matrix.
RUDDLE_KERNEL(kRowThreads, 4) apply_gate(const GateArguments args) {
  const float* in = row_of(args.gate_and_up, block_x());
  float* out = row_of(args.out, block_x());
  for (int column = thread_index(); column < args.out.width; column += kRowThreads) {
    out[column] = silu(in[column]) * in[args.out.width + column];
  }
}

// These two reach host memory themselves, which is quicker than a copy for a few rows. Their grids are rows,
// by blocks of columns, so that no thread waits for the link twice.
RUDDLE_KERNEL(kRowThreads, 4) hand_over(const HandOverArguments args) {
  const int row = block_x(), column = block_y() * kRowThreads + thread_index();
  if (column < args.in.width) args.host_in[row * args.in.width + column] = row_of(args.in, row)[column];
  if (column < args.choices.width)
    args.host_choices[row * args.choices.width + column] = row_of(args.choices, row)[column];
}

RUDDLE_KERNEL(kRowThreads, 4) take_back(const TakeBackArguments args) {
  const int row = block_x(), column = block_y() * kRowThreads + thread_index();
  if (column < args.out.width) row_of(args.out, row)[column] += args.host_sums[row * args.out.width + column];
}

}  // namespace ruddle::gpu
