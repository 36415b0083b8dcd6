#include "backends/gpu/projector.h"

#include <algorithm>
#include <optional>

#include "backends/gpu/kernels/layouts.h"

namespace ruddle::gpu {

Projector::Projector(Gpu& gpu, const DeviceProgram& program, Operands operands)
    : gpu_(gpu), tiles_(gpu, program, operands) {
  for (const DeviceOp& op : program.ops) {
    const auto* projection = std::get_if<Projection>(&op);
    if (projection == nullptr) continue;
    for (const Matrix& matrix : projection->matrices) {
      if (weight_format(matrix.type).quantized) matvec_ = gpu.kernel("matvec", "matvec");
      tiles_.load_kernels(matrix.type);
    }
  }
}

void Projector::launch(const Projection& projection, int tokens) const {
  if (tokens > gpu_.family().matvec_tokens || !launch_matvec(projection, tokens))
    launch_gemm(projection, tokens);
}

// False, with nothing launched, for what the kernel doesn't take: float weights, or a very long input.
bool Projector::launch_matvec(const Projection& projection, int tokens) const {
  const std::vector<Matrix>& matrices = projection.matrices;
  int largest_grid = 0;
  for (const Matrix& matrix : matrices) largest_grid = std::max(largest_grid, grid_bytes(matrix.type));
  const std::optional<MatvecShape> shape = matvec_shape(gpu_, matrices[0].units, largest_grid);
  const auto is_quantized = [](const Matrix& matrix) { return weight_format(matrix.type).quantized; };
  if (matrices.size() > kMatvecSegments || !shape || !std::ranges::all_of(matrices, is_quantized))
    return false;

  // Only as many blocks as run at once, so that each quantizes the input once for many tiles.
  const int64_t resident = shape->resident_blocks;
  int64_t all_tiles = 0;
  for (const Matrix& matrix : matrices) all_tiles += matrix.tiles;
  MatvecArguments arguments = {
      .in = projection.in, .norm = projection.norm, .rounds = shape->rounds, .epilogue = projection.epilogue};
  int blocks = 0;
  for (size_t i = 0; i < kMatvecSegments; ++i) {
    if (i < matrices.size()) {
      arguments.matrices[i] = matrices[i];
      blocks += static_cast<int>(
          std::clamp<int64_t>(resident * matrices[i].tiles / all_tiles, 1, matrices[i].tiles));
    }
    arguments.first_blocks[i + 1] = blocks;
  }
  gpu_.driver().launch({matvec_, {blocks, tokens}, shape->threads, shape->shared_bytes}, &arguments);
  return true;
}

void Projector::launch_gemm(const Projection& projection, int tokens) const {
  const GemmShape& shape = tiles_.shape_for(tokens);
  const int token_blocks = ceil_div(tokens, shape.token_tiles * kTileSize);
  std::vector<Parts> matrices;
  matrices.reserve(projection.matrices.size());
  for (const Matrix& matrix : projection.matrices) matrices.push_back({matrix, nullptr});
  tiles_.launch({.stage = {.in = projection.in, .norm = projection.norm, .picks = 1},
                 .tokens = tokens,
                 .shape = &shape,
                 .token_tiles = token_blocks * shape.token_tiles,
                 .token_blocks = token_blocks},
                matrices, projection.epilogue);
}

}  // namespace ruddle::gpu
