// How a 16 x 16 product, sums[row][column] += rows[row][k] * columns[column][k], lies across a wave.
//
// The row operand (weights, queries) is in registers and the column operand (tokens, keys) in memory.
// A row is shared by `parts` lanes, each of which sums for a run of neighbouring columns. The k axis is
// four quads of 8 bytes: four halves, or four bytes from each half of a group of 32.
#pragma once

#include "backends/gpu/kernels/layouts.h"
#include "backends/gpu/kernels/primitives/primitives.h"

namespace ruddle::gpu {

// Which bytes of each quad an integer product takes.
enum class GroupPart { kFirstHalf, kSecondHalf, kWhole };

// Integer sums start from this float's bits. They then read as it plus the sum, which saves a conversion.
inline constexpr float kProductBias = 0x1.8p23F;

template <int lane_rows, int lane_quads>
struct TileLayout {
  static constexpr int kLaneRows = lane_rows;
  static constexpr int kLaneQuads = lane_quads;
  static constexpr int kParts = kWaveSize * lane_rows / kTileSize;
  static constexpr int kLaneColumns = kTileSize / kParts;
  static_assert(lane_quads == 4 || lane_quads * kParts == 4, "a row's lanes split its quads or hold all");

  // With two rows a lane, a row's parts are neighbouring lanes. With one, they are 16 lanes apart.
  static constexpr int kPartStride = lane_rows == 2 ? 1 : kTileSize;

  template <class T>
  struct Sums {
    Vector<T, kLaneColumns> of_row[lane_rows];
  };

  struct Rows {
    Word2 quads[lane_rows][lane_quads];
  };

  RUDDLE_INLINE static int part() { return lane_index() / kPartStride % kParts; }
  RUDDLE_INLINE static int row(int i) {
    return lane_rows == 2 ? lane_index() / kParts + 8 * i : lane_index() % kTileSize;
  }
  RUDDLE_INLINE static int first_column() { return part() * kLaneColumns; }
  RUDDLE_INLINE static int first_quad() { return lane_quads == 4 ? 0 : part() * lane_quads; }

  template <class Combine>
  RUDDLE_INLINE static float reduce_parts(float value, Combine combine) {
    return reduce_lanes<kPartStride, kPartStride * kParts>(value, combine);
  }

  // For a lane whose row(0) is below 8: the sum of the row eight further down.
  RUDDLE_INLINE static float eight_rows_down(const Sums<float>& sums, int column) {
    if constexpr (lane_rows == 2) {
      return sums.of_row[1][column];
    } else {
      return shuffle_xor<8>(static_cast<float>(sums.of_row[0][column]));
    }
  }

  // Turns sums into the row operand of the next product, their columns becoming its k.
  RUDDLE_INLINE static Rows to_half_rows(const Sums<float>& sums) {
    constexpr int kOwnQuads = kLaneColumns / 4;
    Rows rows;
    RUDDLE_UNROLL
    for (int i = 0; i < lane_rows; ++i) {
      RUDDLE_UNROLL
      for (int quad = 0; quad < lane_quads; ++quad) {
        const auto& own = sums.of_row[i];
        const int first = quad % kOwnQuads * 4;
        Word2 halves = pack_halves(Float4{own[first], own[first + 1], own[first + 2], own[first + 3]});
        if constexpr (lane_quads > kOwnQuads) {
          const int owner = row(0) + quad / kOwnQuads * kPartStride;
          halves = {shuffle(halves[0], owner), shuffle(halves[1], owner)};
        }
        rows.quads[i][quad] = halves;
      }
    }
    return rows;
  }
};

// A matrix unit's tile: `Unit` loads a column operand and multiplies; one load serves n row tiles.
template <class Unit>
struct MatrixTile : Unit {
  using Rows = typename Unit::Rows;
  template <class T>
  using Sums = typename Unit::template Sums<T>;

  template <int n>
  RUDDLE_INLINE static void add_half_products(Sums<float> (&sums)[n], const Rows (&rows)[n],
                                              const char* operand) {
    const auto columns = Unit::load_columns(operand);
    RUDDLE_UNROLL
    for (int i = 0; i < n; ++i) Unit::multiply_halves(sums[i], rows[i], columns);
  }

  template <int spans, int n>
  RUDDLE_INLINE static void byte_products(Sums<int> (&sums)[spans][n], const Rows (&rows)[n],
                                          const char* operand) {
    const auto columns = Unit::load_columns(operand);
    RUDDLE_UNROLL
    for (int i = 0; i < n; ++i) {
      for (auto& span : sums) {
        for (auto& row : span[i].of_row) row = bits_as<int>(kProductBias);
      }
      if constexpr (spans == 1) {
        Unit::template multiply_bytes<GroupPart::kWhole>(sums[0][i], rows[i], columns);
      } else {
        Unit::template multiply_bytes<GroupPart::kFirstHalf>(sums[0][i], rows[i], columns);
        Unit::template multiply_bytes<GroupPart::kSecondHalf>(sums[1][i], rows[i], columns);
      }
    }
  }
};

constexpr bool takes_half(GroupPart part, int half) {
  return part == GroupPart::kWhole || static_cast<int>(part) == half;
}

}  // namespace ruddle::gpu
