#pragma once

#include <cstddef>
#include <vector>

#include "backends/gpu/device_program.h"
#include "backends/gpu/drivers/driver.h"

namespace ruddle::gpu {

// Packs a Program's many pieces into a few allocations, since drivers round each one up to megabytes.
class MemoryMap {
 public:
  MemoryMap(const Program& program, const StepLimits& limits, const Family& family);

  const Footprint& footprint() const { return footprint_; }

  struct Allocated {
    std::vector<Owned<std::byte>> slabs;
    DeviceProgram program;
  };
  // Queues the zeroing of all that it allocates.
  Allocated allocate(Driver& driver) const;

 private:
  struct Piece {
    size_t slab;
    size_t offset;
  };

  const Program& program_;
  StepLimits limits_;
  const Family& family_;
  Footprint footprint_;
  std::vector<size_t> slab_bytes_;
  std::vector<Piece> pieces_;
};

}  // namespace ruddle::gpu
