// This target's matrix tile. Beyond its TileLayout, every tile has:
//
//   quad_offset(column, quad)                   Where a quad goes within a column operand.
//   add_half_products(sums, rows, operand)      f16 operands, 16 values of k.
//   byte_products(sums, rows, operand)          int8 operands, 32 values of k: as one sum or one for each
//                                               half, starting from kProductBias.
#pragma once

#include "backends/gpu/kernels/primitives/tile_portable.h"

#ifdef __AMDGPU__
#include "backends/gpu/kernels/primitives/tile_amd.h"
#else
#include "backends/gpu/kernels/primitives/tile_nvidia.h"
#endif

namespace ruddle::gpu {

template <MatrixUnit unit>
auto tile_type() {
  if constexpr (unit == MatrixUnit::kPortable) {
    return PortableTile{};
  } else {
    return MatrixTile<decltype(matrix_unit_type<unit>())>{};
  }
}

using Tile = decltype(tile_type<kFamily.matrix_unit>());
using TileSums = Tile::Sums<float>;

}  // namespace ruddle::gpu
