// Rearranges rows from the GGUF layout into packed tiles, without loss.
#include "backends/gpu/kernels/packed_formats.h"

namespace ruddle::gpu {
namespace {

// One thread's work: a slice of one row's chunk. Columns past the row's end are left as zeros.
template <class Block>
struct SliceTask {
  const Block* blocks;  // The unit's first.
  int columns;          // That the row has from there on.
  char* unit;
  int row;
  int chunk;
  int slice;

  RUDDLE_INLINE int column(int group, int half) const {
    return chunk * kChunkWeights + group * kGroupWeights + half * 16 + slice * 4;
  }

  RUDDLE_INLINE void copy_floats() const {
    RUDDLE_ROLLED
    for (int quad = 0; quad < 2 * kChunkGroups; ++quad) {
      auto* out = reinterpret_cast<Block*>(unit + row * 16 +
                                           Packed<Block>::quad_offset(chunk, quad / 2, slice, quad % 2));
      const int first = column(quad / 2, quad % 2);
      for (int i = 0; i < min(4, columns - first); ++i) out[i] = blocks[first + i];
    }
  }

  RUDDLE_INLINE void pack_codes() const {
    const SourceChunk<Block> source = {blocks, static_cast<Word>(chunk * kChunkWeights),
                                       static_cast<Word>(columns)};
    Codes<Block, 1>::pack(source, unit + Packed<Block>::chunk_offset(chunk), row, slice);
  }

  // The unit's eight threads take turns.
  RUDDLE_INLINE void copy_header() const {
    const int end = min(columns, kUnitWeights) / Block::kWeights * int{sizeof(Block)};
    RUDDLE_ROLLED
    for (int i = chunk * kChunkSlices + slice; i < Packed<Block>::kHeaderBytes; i += 2 * kChunkSlices) {
      const int offset = Header<Block>::source_offset(i);
      if (offset < end)
        unit[Packed<Block>::header_offset(i, row)] = reinterpret_cast<const char*>(blocks)[offset];
    }
  }
};

}  // namespace

// Grid: units, by blocks of kRowThreads / 8 rows, by matrices.
RUDDLE_KERNEL(kRowThreads, 4) repack(const RepackArguments args) {
  const int source_row = block_y() * (kRowThreads / 8) + thread_index() / 8;
  if (source_row >= args.rows) return;
  int row = args.first_row + source_row;
  if (args.gated_side >= 0)
    row = row / kGatedRows * kTileSize + args.gated_side * kGatedRows + row % kGatedRows;

  Matrix matrix = args.matrix;
  matrix.packed += block_z() * args.packed_step;
  const char* source = args.source + block_z() * args.source_step;

  visit_format(matrix.type, [&]<class Block>() RUDDLE_INLINE_LAMBDA {
    const int first_column = block_x() * kUnitWeights;
    const size_t first_weight = static_cast<size_t>(source_row) * args.columns + first_column;
    const SliceTask<Block> task = {
        .blocks = reinterpret_cast<const Block*>(source) + first_weight / Block::kWeights,
        .columns = args.columns - first_column,
        .unit = unit_address<Block>(matrix, row / kTileSize, block_x()),
        .row = row % kTileSize,
        .chunk = thread_index() / kChunkSlices % 2,
        .slice = thread_index() % kChunkSlices,
    };
    if constexpr (Block::kQuantized) {
      task.pack_codes();
      task.copy_header();
    } else {
      task.copy_floats();
    }
  });
}

}  // namespace ruddle::gpu
