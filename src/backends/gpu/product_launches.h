// What the launches of plain matrices and of parts have in common.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>

#include "backends/gpu/device_program.h"
#include "backends/gpu/gpu.h"

namespace ruddle::gpu {

struct MatvecShape {
  int rounds;
  int threads;
  int shared_bytes;
  int resident_blocks;  // On the whole card.
};

// Nothing if a row of so many units doesn't fit in shared memory beside `other_bytes`.
std::optional<MatvecShape> matvec_shape(const Gpu& gpu, int units, int other_bytes = 0);

// Stages activations and multiplies them on the matrix tile.
class TileProducts {
 public:
  // The same in all launches for one input.
  struct Batch {
    StageArguments stage;  // `staged` is filled in for the caller.
    int tokens;
    const GemmShape* shape;
    int token_tiles;
    int token_blocks;
    const TokenRun* runs;
    int out_step;
  };

  TileProducts(Gpu& gpu, const DeviceProgram& program) : gpu_(gpu), program_(program) {}

  void load_kernels(WeightType type);
  // For so many tokens a matrix.
  const GemmShape& shape_for(int tokens) const;
  void launch(const Batch& batch, std::span<const Parts> matrices, const Epilogue& epilogue) const;
  // Its two halves, for one input and many launches of one format.
  void stage(const Batch& batch, WeightType type) const;
  void multiply(const Batch& batch, const Parts& parts, const Epilogue& epilogue) const;

 private:
  struct ShapeKernels {
    Operands operands;
    Kernel* stage;
    Kernel* gemm;
  };

  const ShapeKernels& kernels_for(const Batch& batch, WeightType type) const;
  StagedActivations staged(const Batch& batch) const;

  Gpu& gpu_;
  const DeviceProgram& program_;
  std::map<std::pair<WeightType, const GemmShape*>, ShapeKernels> kernels_;
};

}  // namespace ruddle::gpu
