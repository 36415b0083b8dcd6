// NVIDIA's mma.sync. A tile is two of its 16 x 8 products, with our rows as its A operand.
#pragma once

#include "backends/gpu/kernels/primitives/tile_layout.h"

namespace ruddle::gpu {

struct MmaSync : TileLayout<2, 1> {
  // Lane (g, p) gets columns 2p and 2p + 1 of each product; this order makes them our 4p to 4p + 3.
  RUDDLE_INLINE static constexpr int quad_offset(int column, int quad) {
    return (column / 4 * 2 + column % 2) * 64 + quad * 16 + column / 2 % 2 * 8;
  }

  RUDDLE_INLINE static Word4 load_columns(const char* operand) {
    return load<Word4>(operand + lane_index() * 16);
  }

  RUDDLE_INLINE static void multiply_halves(Sums<float>& sums, const Rows& rows, Word4 columns) {
    const Word2 top = rows.quads[0][0], bottom = rows.quads[1][0];
    for_each_product(sums, columns, [&](float (&sum)[4], Word first, Word second) RUDDLE_INLINE_LAMBDA {
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
          "{%0, %1, %2, %3};"
          : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
          : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(first), "r"(second));
    });
  }

  template <GroupPart group_part>
  RUDDLE_INLINE static void multiply_bytes(Sums<int>& sums, const Rows& rows, Word4 columns) {
    const Word2 top = rows.quads[0][0], bottom = rows.quads[1][0];
    for_each_product(sums, columns, [&](int (&sum)[4], Word first, Word second) RUDDLE_INLINE_LAMBDA {
      if constexpr (group_part == GroupPart::kWhole) {
        asm volatile(
            "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
            : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(first), "r"(second));
      } else {
        constexpr int kHalf = static_cast<int>(group_part);
        asm volatile(
            "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
            "{%0, %1, %2, %3};"
            : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
            : "r"(top[kHalf]), "r"(bottom[kHalf]), "r"(kHalf == 0 ? first : second));
      }
    });
  }

 private:
  template <class T, class Multiply>
  RUDDLE_INLINE static void for_each_product(Sums<T>& sums, Word4 columns, Multiply multiply) {
    RUDDLE_UNROLL
    for (int first = 0; first < 4; first += 2) {
      T sum[4];
      RUDDLE_UNROLL
      for (int i = 0; i < 4; ++i) sum[i] = sums.of_row[i / 2][first + i % 2];
      multiply(sum, columns[first], columns[first + 1]);
      RUDDLE_UNROLL
      for (int i = 0; i < 4; ++i) sums.of_row[i / 2][first + i % 2] = sum[i];
    }
  }
};

template <MatrixUnit>
MmaSync matrix_unit_type();

}  // namespace ruddle::gpu
