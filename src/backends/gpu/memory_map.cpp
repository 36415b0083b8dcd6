#include "backends/gpu/memory_map.h"

#include "base/arithmetic.h"
#include "base/units.h"

namespace ruddle::gpu {
namespace {

constexpr size_t kPieceAlignment = 256;
// Some Windows drivers put an allocation above 4 GB in system memory. A larger piece gets its own slab.
constexpr size_t kSlabBytes = kGiB;

}  // namespace

MemoryMap::MemoryMap(const Program& program, const StepLimits& limits, const Family& family)
    : program_(program), limits_(limits), family_(family) {
  lay_out(program, limits, family, [&](size_t wanted, uint64_t Footprint::* part) -> void* {
    const size_t bytes = round_up(wanted, kPieceAlignment);
    if (slab_bytes_.empty() || slab_bytes_.back() + bytes > kSlabBytes) slab_bytes_.push_back(0);
    pieces_.push_back({slab_bytes_.size() - 1, slab_bytes_.back()});
    slab_bytes_.back() += bytes;
    footprint_.*part += bytes;
    return nullptr;
  });
}

MemoryMap::Allocated MemoryMap::allocate(Driver& driver) const {
  Allocated allocated;
  for (const size_t bytes : slab_bytes_) {
    allocated.slabs.push_back(driver.allocate(bytes));
    driver.zero(allocated.slabs.back().get(), bytes);
  }
  auto next = pieces_.begin();
  allocated.program = lay_out(program_, limits_, family_, [&](size_t, uint64_t Footprint::*) -> void* {
    const Piece piece = *next++;
    return allocated.slabs[piece.slab].get() + piece.offset;
  });
  return allocated;
}

}  // namespace ruddle::gpu
