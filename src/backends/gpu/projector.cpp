#include "backends/gpu/projector.h"

#include <algorithm>
#include <optional>

#include "backends/gpu/kernels/layouts.h"

namespace ruddle::gpu {
namespace {

// A float matrix can join a launch of quantized ones if it has no more tiles than this.
constexpr int kMostFloatTiles = 16;

bool is_quantized(const Matrix& matrix) { return weight_format(matrix.type).quantized; }

bool suit_one_launch(const std::vector<Matrix>& matrices) {
  const auto can_join = [](const Matrix& matrix) {
    return is_quantized(matrix) || matrix.tiles <= kMostFloatTiles;
  };
  return matrices.size() <= kMatvecSegments && std::ranges::any_of(matrices, is_quantized) &&
         std::ranges::all_of(matrices, can_join);
}

int largest_grid(const std::vector<Matrix>& matrices) {
  int largest = 0;
  for (const Matrix& matrix : matrices) largest = std::max(largest, grid_bytes(matrix.type));
  return largest;
}

// Only as many blocks as run at once, so that each prepares the input once for many tiles.
MatvecArguments share_blocks(const Projection& projection, int rounds, int64_t resident) {
  const std::vector<Matrix>& matrices = projection.matrices;
  int64_t quantized_tiles = 0;
  for (const Matrix& matrix : matrices) {
    if (is_quantized(matrix)) {
      quantized_tiles += matrix.tiles;
    } else {
      resident -= matrix.tiles;
    }
  }
  MatvecArguments arguments = {
      .in = projection.in, .norm = projection.norm, .rounds = rounds, .epilogue = projection.epilogue};
  int blocks = 0;
  for (size_t i = 0; i < kMatvecSegments; ++i) {
    if (i < matrices.size()) {
      const int tiles = matrices[i].tiles;
      arguments.matrices[i] = matrices[i];
      blocks += is_quantized(matrices[i])
                    ? static_cast<int>(std::clamp<int64_t>(resident * tiles / quantized_tiles, 1, tiles))
                    : tiles;
    }
    arguments.first_blocks[i + 1] = blocks;
  }
  return arguments;
}

}  // namespace

Projector::Projector(Gpu& gpu, const DeviceProgram& program)
    : gpu_(gpu), program_(program), tiles_(gpu, program) {
  for (const DeviceOp& op : program.ops) {
    const auto* projection = std::get_if<Projection>(&op);
    if (projection == nullptr) continue;
    for (const Matrix& matrix : projection->matrices) tiles_.load_kernels(matrix.type);
    if (!suit_one_launch(projection->matrices)) continue;
    matvec_ = gpu.kernel("matvec", "matvec");
    quantize_few_ = gpu.kernel("matvec_few", "quantize_few");
    matvec_few_ = gpu.kernel("matvec_few", "matvec_few");
  }
}

void Projector::launch(const Projection& projection, int tokens) const {
  using enum Product::Kernel;
  const Product::Kernel wanted = gpu_.tuning().product_for(tokens).kernel;
  if (wanted != kGemm && suit_one_launch(projection.matrices)) {
    if (wanted == kMatvecFew && launch_few(projection, tokens)) return;
    if ((wanted == kMatvec || tokens <= gpu_.family().matvec_tokens) && launch_matvec(projection, tokens))
      return;
  }
  launch_gemm(projection, tokens);
}

// False, with nothing launched, for a very long input.
bool Projector::launch_matvec(const Projection& projection, int tokens) const {
  const std::optional<MatvecShape> shape =
      matvec_shape(gpu_, projection.matrices[0].units, largest_grid(projection.matrices));
  if (!shape) return false;
  const MatvecArguments arguments = share_blocks(projection, shape->rounds, shape->resident_blocks);
  gpu_.driver().launch(
      {matvec_, {arguments.first_blocks[kMatvecSegments], tokens}, shape->threads, shape->shared_bytes},
      &arguments);
  return true;
}

// Likewise, and for the formats that the kernel leaves out.
bool Projector::launch_few(const Projection& projection, int tokens) const {
  const Family& family = gpu_.family();
  const int units = projection.matrices[0].units, batches = ceil_div(tokens, kFewTokens);
  const int quantizing_blocks = ceil_div(units * kTileSize, kRowThreads);
  if (largest_grid(projection.matrices) > 0 || quantizing_blocks > kMostQuantizingBlocks) return false;

  auto* squares = reinterpret_cast<float*>(program_.workspace);
  const FewTokens quantized = {reinterpret_cast<char*>(squares + kMostMatvecTokens * kMostQuantizingBlocks),
                               squares, units, tokens};
  const QuantizeFewArguments quantizing = {projection.in, projection.norm, quantized};
  gpu_.driver().launch({quantize_few_, {quantizing_blocks, tokens}, kRowThreads, kRowSharedBytes},
                       &quantizing);

  const int rounds = ceil_div(units, kMatvecThreads / kTileSize);
  const int threads = std::max(round_up(ceil_div(units, rounds) * kTileSize, family.wave_size),
                               kFewTokens * family.wave_size);
  const int resident = gpu_.compute_units() * (gpu_.tuning().matvec_blocks * kMatvecThreads / threads);
  const MatvecFewArguments arguments = {share_blocks(projection, rounds, resident / batches), quantized};
  gpu_.driver().launch({matvec_few_,
                        {arguments.product.first_blocks[kMatvecSegments], batches},
                        threads,
                        few_shared_bytes(threads)},
                       &arguments);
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
