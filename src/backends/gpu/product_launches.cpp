#include "backends/gpu/product_launches.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "backends/gpu/kernels/layouts.h"

namespace ruddle::gpu {
namespace {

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

std::optional<MatvecShape> matvec_shape(const Gpu& gpu, int units, int other_bytes) {
  const Family& family = gpu.family();
  const int rounds = ceil_div(units, kMatvecThreads / kTileSize);
  const int threads = round_up(ceil_div(units, rounds) * kTileSize, family.wave_size);
  const int shared_bytes =
      sizeof(MatvecSums) + other_bytes + sizeof(QuantizedUnit) * rounds * (threads / kTileSize);
  if (shared_bytes > kMatvecSharedBytes) return std::nullopt;
  return MatvecShape{rounds, threads, shared_bytes,
                     gpu.compute_units() * (gpu.tuning().matvec_blocks * kMatvecThreads / threads)};
}

void TileProducts::load_kernels(WeightType type) {
  const WeightFormat& format = weight_format(type);
  for (const int tokens : kStepSizes) {
    const int index = gpu_.tuning().shape_for(tokens);
    const GemmShape* shape = &gpu_.family().shapes[index];
    if (kernels_.contains({type, shape})) continue;
    const Operands used = format.quantized ? shape->operands : Operands::kF16;
    kernels_[{type, shape}] = {
        used, gpu_.kernel("stage", used == Operands::kF16 ? "stage_f16" : "stage_int8"),
        gpu_.kernel(fmt::format("gemm_{}", format.name), fmt::format("gemm_{}", index))};
  }
}

const GemmShape& TileProducts::shape_for(int tokens) const {
  return gpu_.family().shapes[gpu_.tuning().shape_for(tokens)];
}

const TileProducts::ShapeKernels& TileProducts::kernels_for(const Batch& batch, WeightType type) const {
  return kernels_.at({type, batch.shape});
}

void TileProducts::launch(const Batch& batch, std::span<const Parts> matrices,
                          const Epilogue& epilogue) const {
  std::optional<Operands> staged_as;
  for (const Parts& parts : matrices) {
    const Operands operands = kernels_for(batch, parts.matrix.type).operands;
    if (std::exchange(staged_as, operands) != operands) stage(batch, parts.matrix.type);
    multiply(batch, parts, epilogue);
  }
}

StagedActivations TileProducts::staged(const Batch& batch) const {
  return {program_.staged_operands, program_.row_scales, batch.token_tiles,
          ceil_div(batch.stage.in.width, kChunkWeights)};
}

void TileProducts::stage(const Batch& batch, WeightType type) const {
  StageArguments arguments = batch.stage;
  arguments.staged = staged(batch);
  gpu_.driver().launch(
      {kernels_for(batch, type).stage, {batch.tokens, arguments.picks}, kRowThreads, kRowSharedBytes},
      &arguments);
}

void TileProducts::multiply(const Batch& batch, const Parts& parts, const Epilogue& epilogue) const {
  const Family& family = gpu_.family();
  const GemmShape& shape = *batch.shape;
  const ShapeKernels& kernels = kernels_for(batch, parts.matrix.type);
  const StagedActivations input = staged(batch);
  const int row_blocks = ceil_div(parts.matrix.tiles, shape.waves * shape.row_tiles);
  const int splits =
      choose_splits(shape, batch.token_blocks * row_blocks, input.chunks, gpu_.compute_units());
  const GemmArguments arguments = {.staged = input,
                                   .parts = parts,
                                   .runs = batch.runs,
                                   .out_step = batch.out_step,
                                   .tokens = batch.tokens,
                                   .token_blocks = batch.token_blocks,
                                   .splits = splits,
                                   .partial_sums = reinterpret_cast<float*>(program_.workspace),
                                   .arrivals = program_.arrivals,
                                   .epilogue = epilogue};
  gpu_.driver().launch({kernels.gemm,
                        {batch.token_blocks, row_blocks, splits},
                        shape.waves * family.wave_size,
                        gemm_shared_bytes(family, shape, kernels.operands)},
                       &arguments);
}

}  // namespace ruddle::gpu
