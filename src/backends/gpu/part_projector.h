#pragma once

#include <functional>

#include "backends/gpu/device_program.h"
#include "backends/gpu/gpu.h"
#include "backends/gpu/product_launches.h"

namespace ruddle::gpu {

// Launches products with experts or heads. No grid depends on the routing, so the host never reads it.
class PartProjector {
 public:
  // Loads every kernel that the program's experts and heads can need.
  PartProjector(Gpu& gpu, const DeviceProgram& program);

  void launch(const Mixture& mixture, int tokens) const;
  void launch(const HeadProjection& projection, int tokens) const;

  // Brings one of a Mixture's matrices to the card, some experts at a time, and passes each lot's table of
  // addresses to `multiply`. Gate and up come first, then down.
  using Supply = std::function<void(size_t matrix, const std::function<void(const uint64_t*)>& multiply)>;
  void launch_supplied(const Mixture& mixture, int tokens, const Supply& supply) const;

 private:
  void load_kernels(const Parts& parts);
  void load_kernels(const Mixture& mixture);
  bool fits_matvec(const Parts& parts, int summed_picks = 1) const;
  void launch_matvec(PartMatvecArguments arguments, int tokens, int picks) const;
  void launch_each_pick(const Mixture& mixture, int tokens) const;
  template <class Multiply>
  void launch_sorted(const Mixture& mixture, int tokens, const Multiply& multiply) const;
  void launch_gating(const Mixture& mixture, int tokens) const;
  void launch_down_biases(const Mixture& mixture, int tokens, const char* absent) const;
  TileProducts::Batch batch_of(const Activations& in, int tokens, int picks, int parts) const;
  Arrangement arrangement_of(const TileProducts::Batch& batch) const;

  Gpu& gpu_;
  const DeviceProgram& program_;
  TileProducts tiles_;
  Kernel* matvec_ = nullptr;
  Kernel* sort_ = nullptr;
  Kernel* place_heads_ = nullptr;
  Kernel* combine_ = nullptr;
  Kernel* add_biases_ = nullptr;
  Kernel* gate_ = nullptr;
};

}  // namespace ruddle::gpu
