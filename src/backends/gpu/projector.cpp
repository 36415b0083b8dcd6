#include "backends/gpu/projector.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "backends/gpu/kernels/layouts.h"

namespace ruddle::gpu {
namespace {

// Up to here, passing over the weights once for each narrow block beats multiplying a wide block's padding.
constexpr int kNarrowTokens = 48;
constexpr int kMostSplits = 16;
// What every card grants a block without being asked.
constexpr int kMatvecSharedBytes = 48 * 1024;

// How many ways to split the columns so that the busiest compute unit finishes soonest. Costs are in chunks.
int choose_splits(const GemmShape& shape, int blocks, int chunks, int compute_units) {
  constexpr double kStartCost = 1.5, kSaveCost = 0.5, kGatherCost = 0.25;
  const size_t block_bytes =
      sizeof(float) * shape.waves * shape.row_tiles * shape.token_tiles * kTileSize * kTileSize;
  const int room =
      blocks <= kArrivalCounters ? static_cast<int>(kWorkspaceBytes / (block_bytes * blocks)) : 1;
  const auto cost = [&](int splits) {
    const int per_unit = ceil_div(blocks * splits, compute_units);
    // A unit with fewer blocks than it can hold hides less latency, so it saves less than their share.
    const double load =
        per_unit >= shape.resident_blocks ? per_unit : (per_unit + shape.resident_blocks) / 2.0;
    const double block = ceil_div(chunks, splits) + kStartCost;
    return splits == 1 ? load * block : load * (block + kSaveCost) + splits * kGatherCost;
  };
  int best = 1;
  for (int splits = 2; splits <= std::min({kMostSplits, chunks, room}); ++splits) {
    if (cost(splits) < cost(best)) best = splits;
  }
  return best;
}

}  // namespace

Projector::Projector(Gpu& gpu, const DeviceProgram& program, Operands operands)
    : gpu_(gpu), program_(program) {
  for (const DeviceOp& op : program.ops) {
    const auto* projection = std::get_if<Projection>(&op);
    if (projection == nullptr) continue;
    for (const Matrix& matrix : projection->matrices) {
      if (formats_.contains(matrix.type)) continue;
      const WeightFormat& format = weight_format(matrix.type);
      if (format.quantized) matvec_ = gpu.kernel("matvec", "matvec");
      const Operands used = format.quantized ? operands : Operands::kF16;
      const char* suffix = used == Operands::kF16 ? "f16" : "int8";
      const std::string module = fmt::format("gemm_{}", format.name);
      formats_[matrix.type] = {used, gpu.kernel("stage", fmt::format("stage_{}", suffix)),
                               gpu.kernel(module, fmt::format("gemm_{}_wide", suffix)),
                               gpu.kernel(module, fmt::format("gemm_{}_narrow", suffix))};
    }
  }
}

void Projector::launch(const Projection& projection, int tokens) const {
  if (tokens > gpu_.family().matvec_tokens || !launch_matvec(projection, tokens))
    launch_gemm(projection, tokens);
}

// False, with nothing launched, for what the kernel doesn't take: float weights, or a very long input.
bool Projector::launch_matvec(const Projection& projection, int tokens) const {
  const Family& family = gpu_.family();
  const std::vector<Matrix>& matrices = projection.matrices;
  const int units = matrices[0].units;
  const int rounds = ceil_div(units, kMatvecThreads / kTileSize);
  const int threads = round_up(ceil_div(units, rounds) * kTileSize, family.wave_size);
  const int shared_bytes = sizeof(MatvecSums) + sizeof(QuantizedUnit) * rounds * (threads / kTileSize);
  const auto is_quantized = [](const Matrix& matrix) { return weight_format(matrix.type).quantized; };
  if (matrices.size() > kMatvecSegments || shared_bytes > kMatvecSharedBytes ||
      !std::ranges::all_of(matrices, is_quantized)) {
    return false;
  }

  // Only as many blocks as run at once, so that each quantizes the input once for many tiles.
  const int64_t resident = gpu_.compute_units() * (family.matvec_blocks * kMatvecThreads / threads);
  int64_t all_tiles = 0;
  for (const Matrix& matrix : matrices) all_tiles += matrix.tiles;
  MatvecArguments arguments = {
      .in = projection.in, .norm = projection.norm, .rounds = rounds, .epilogue = projection.epilogue};
  int blocks = 0;
  for (size_t i = 0; i < kMatvecSegments; ++i) {
    if (i < matrices.size()) {
      arguments.matrices[i] = matrices[i];
      blocks += static_cast<int>(
          std::clamp<int64_t>(resident * matrices[i].tiles / all_tiles, 1, matrices[i].tiles));
    }
    arguments.first_blocks[i + 1] = blocks;
  }
  gpu_.driver().launch({matvec_, {blocks, tokens}, threads, shared_bytes}, &arguments);
  return true;
}

void Projector::launch_gemm(const Projection& projection, int tokens) const {
  const Family& family = gpu_.family();
  const bool narrow = tokens <= kNarrowTokens;
  const GemmShape& shape = narrow ? family.narrow : family.wide;
  const int token_blocks = ceil_div(tokens, shape.token_tiles * kTileSize);
  const StagedActivations staged = {program_.staged_operands, program_.row_scales,
                                    token_blocks * shape.token_tiles,
                                    ceil_div(projection.in.width, kChunkWeights)};
  std::optional<Operands> staged_as;
  for (const Matrix& matrix : projection.matrices) {
    const FormatKernels& kernels = formats_.at(matrix.type);
    if (staged_as != kernels.operands) {
      const StageArguments arguments = {projection.in, projection.norm, staged};
      gpu_.driver().launch({kernels.stage, {tokens}, kRowThreads, kRowSharedBytes}, &arguments);
      staged_as = kernels.operands;
    }
    const int row_blocks = ceil_div(matrix.tiles, shape.waves * shape.row_tiles);
    const int splits = choose_splits(shape, token_blocks * row_blocks, staged.chunks, gpu_.compute_units());
    const GemmArguments arguments = {staged,
                                     matrix,
                                     tokens,
                                     splits,
                                     reinterpret_cast<float*>(program_.workspace),
                                     program_.arrivals,
                                     projection.epilogue};
    gpu_.driver().launch({narrow ? kernels.narrow : kernels.wide,
                          {token_blocks, row_blocks, splits},
                          shape.waves * family.wave_size,
                          gemm_shared_bytes(shape, kernels.operands)},
                         &arguments);
  }
}

}  // namespace ruddle::gpu
