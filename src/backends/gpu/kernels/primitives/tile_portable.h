// The tile without a matrix unit: a lane holds its whole row, and reads its columns as broadcasts.
#pragma once

#include "backends/gpu/kernels/primitives/tile_layout.h"

namespace ruddle::gpu {

struct PortableTile : TileLayout<1, 4> {
  RUDDLE_INLINE static constexpr int quad_offset(int column, int quad) { return column * 32 + quad * 8; }

  template <int n>
  RUDDLE_INLINE static void add_half_products(Sums<float> (&sums)[n], const Rows (&rows)[n],
                                              const char* operand) {
    for_each_word<n>(operand, [&](int i, int column, int word, Word value) RUDDLE_INLINE_LAMBDA {
      const Word own = rows[i].quads[0][word / 2][word % 2];
      sums[i].of_row[0][column] = dot2(bits_as<Half2>(own), bits_as<Half2>(value), sums[i].of_row[0][column]);
    });
  }

  template <int spans, int n>
  RUDDLE_INLINE static void byte_products(Sums<int> (&sums)[spans][n], const Rows (&rows)[n],
                                          const char* operand) {
    for_each_word<n>(operand, [&](int i, int column, int word, Word value) RUDDLE_INLINE_LAMBDA {
      auto& sum = sums[word % spans][i].of_row[0];
      const Word own = rows[i].quads[0][word / 2][word % 2];
      sum[column] =
          word < spans ? first_dot4(own, value, bits_as<int>(kProductBias)) : dot4(own, value, sum[column]);
    });
  }

 private:
  template <int n, class Visit>
  RUDDLE_INLINE static void for_each_word(const char* operand, Visit visit) {
    RUDDLE_UNROLL
    for (int column = 0; column < kLaneColumns; ++column) {
      const char* start = operand + quad_offset(first_column(), 0) + quad_offset(column, 0);
      const Word4 words[2] = {load<Word4>(start), load<Word4>(start + 16)};
      RUDDLE_UNROLL
      for (int word = 0; word < 8; ++word) {
        RUDDLE_UNROLL
        for (int i = 0; i < n; ++i) visit(i, column, word, words[word / 4][word % 4]);
      }
      if (column % 2 == 1) limit_reordering();
    }
  }
};

}  // namespace ruddle::gpu
