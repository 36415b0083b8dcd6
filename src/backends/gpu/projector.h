#pragma once

#include "backends/gpu/device_program.h"
#include "backends/gpu/gpu.h"
#include "backends/gpu/product_launches.h"

namespace ruddle::gpu {

// Launches projections: as matrix-vector products for a few tokens, else on the matrix tile.
class Projector {
 public:
  // Loads every kernel that the program's projections can need.
  Projector(Gpu& gpu, const DeviceProgram& program);

  void launch(const Projection& projection, int tokens) const;

 private:
  bool launch_matvec(const Projection& projection, int tokens) const;
  bool launch_few(const Projection& projection, int tokens) const;
  void launch_gemm(const Projection& projection, int tokens) const;

  Gpu& gpu_;
  const DeviceProgram& program_;
  TileProducts tiles_;
  Kernel* matvec_ = nullptr;
  Kernel* quantize_few_ = nullptr;
  Kernel* matvec_few_ = nullptr;
};

}  // namespace ruddle::gpu
