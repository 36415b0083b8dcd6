// AMD's matrix units. Our columns are their A operand and our rows their B, which leaves each lane with
// sums for the one row whose weights and scales it loaded.
#pragma once

#include "backends/gpu/kernels/primitives/tile_layout.h"

namespace ruddle::gpu {

template <int n>
using Halves = Vector<_Float16, n>;

// Being templates keeps each unit out of the builds for the other wave size.
template <MatrixUnit, class Layout = TileLayout<1, 4>>
struct WmmaRdna3 : Layout {
  using Rows = typename Layout::Rows;
  using Columns = Vector<Word, 8>;

  // Sum i of part h is the hardware's row 2i + h, so that is where column 8h + i goes.
  RUDDLE_INLINE static constexpr int quad_offset(int column, int quad) {
    return quad / 2 * 256 + (column % 8 * 2 + column / 8) * 16 + quad % 2 * 8;
  }

  RUDDLE_INLINE static Columns load_columns(const char* operand) {
    const char* start = operand + Layout::row(0) * 16;
    return __builtin_shufflevector(load<Word4>(start), load<Word4>(start + 256), 0, 1, 2, 3, 4, 5, 6, 7);
  }

  RUDDLE_INLINE static void multiply_halves(auto& sums, const Rows& rows, Columns columns) {
    sums.of_row[0] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(bits_as<Halves<16>>(columns),
                                                                bits_as<Halves<16>>(rows), sums.of_row[0]);
  }

  template <GroupPart group_part>
  RUDDLE_INLINE static void multiply_bytes(auto& sums, const Rows& rows, Columns columns) {
    const auto own = bits_as<Vector<int, 8>>(rows);
    const auto other = bits_as<Vector<int, 8>>(columns);
    auto& sum = sums.of_row[0];
    if constexpr (takes_half(group_part, 0)) {
      sum = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, other.even, true, own.even, sum, false);
    }
    if constexpr (takes_half(group_part, 1)) {
      sum = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, other.odd, true, own.odd, sum, false);
    }
  }
};

template <MatrixUnit, class Layout = TileLayout<1, 2>>
struct WmmaRdna4 : Layout {
  using Rows = typename Layout::Rows;

  RUDDLE_INLINE static constexpr int quad_offset(int column, int quad) {
    return quad / 2 * 256 + column * 16 + quad % 2 * 8;
  }
  RUDDLE_INLINE static Word4 load_columns(const char* operand) {
    return load<Word4>(operand + lane_index() * 16);
  }

  RUDDLE_INLINE static void multiply_halves(auto& sums, const Rows& rows, Word4 columns) {
    sums.of_row[0] = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(
        bits_as<Halves<8>>(columns), bits_as<Halves<8>>(rows), sums.of_row[0]);
  }

  template <GroupPart group_part>
  RUDDLE_INLINE static void multiply_bytes(auto& sums, const Rows& rows, Word4 columns) {
    const auto own = bits_as<Vector<int, 4>>(rows);
    const auto other = bits_as<Vector<int, 4>>(columns);
    const auto add = [&](Vector<int, 2> a, Vector<int, 2> b) RUDDLE_INLINE_LAMBDA {
      sums.of_row[0] =
          __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, a, true, b, sums.of_row[0], false);
    };
    if constexpr (group_part == GroupPart::kWhole) {
      // Any order of k will do here, and this one needs no register moves.
      add(other.lo, own.lo);
      add(other.hi, own.hi);
    } else if constexpr (group_part == GroupPart::kFirstHalf) {
      add(other.even, own.even);
    } else {
      add(other.odd, own.odd);
    }
  }
};

// From CDNA 3 on, the integer instruction takes a whole group at once.
template <bool whole_groups, class Layout = TileLayout<1, 1>>
struct Mfma : Layout {
  using Rows = typename Layout::Rows;

  RUDDLE_INLINE static constexpr int quad_offset(int column, int quad) { return quad * 128 + column * 8; }
  RUDDLE_INLINE static Word2 load_columns(const char* operand) {
    return load<Word2>(operand + lane_index() * 8);
  }

  RUDDLE_INLINE static void multiply_halves(auto& sums, const Rows& rows, Word2 columns) {
    sums.of_row[0] = __builtin_amdgcn_mfma_f32_16x16x16f16(bits_as<Halves<4>>(columns),
                                                           bits_as<Halves<4>>(rows), sums.of_row[0], 0, 0, 0);
  }

  template <GroupPart group_part>
  RUDDLE_INLINE static void multiply_bytes(auto& sums, const Rows& rows, Word2 columns) {
    const Word2 own = rows.quads[0][0];
    auto& sum = sums.of_row[0];
    if constexpr (whole_groups) {
      const Word2 taken = {takes_half(group_part, 0) ? own[0] : 0, takes_half(group_part, 1) ? own[1] : 0};
      sum = __builtin_amdgcn_mfma_i32_16x16x32_i8(bits_as<int64_t>(columns), bits_as<int64_t>(taken), sum, 0,
                                                  0, 0);
    } else {
      RUDDLE_UNROLL
      for (int half = 0; half < 2; ++half) {
        if (takes_half(group_part, half)) {
          sum = __builtin_amdgcn_mfma_i32_16x16x16i8(columns[half], own[half], sum, 0, 0, 0);
        }
      }
    }
  }
};

template <MatrixUnit unit>
auto matrix_unit_type() {
  if constexpr (unit == MatrixUnit::kWmmaRdna3) {
    return WmmaRdna3<unit>{};
  } else if constexpr (unit == MatrixUnit::kWmmaRdna4) {
    return WmmaRdna4<unit>{};
  } else {
    return Mfma<unit == MatrixUnit::kMfmaCdna3>{};
  }
}

}  // namespace ruddle::gpu
