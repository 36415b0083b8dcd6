// Where in host memory the CPU reads weights from. There is one copy of each, however many NUMA nodes there
// are. `root` holds /proc and /sys.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/system_memory.h"
#include "base/thread_pool.h"
#include "ops/program.h"

namespace ruddle::cpu {

// With several nodes, reads those of the weights that lie in a file's mapping onto all nodes evenly.
void spread_mapped_weights(std::span<const Weight* const> weights, ThreadPool& pool,
                           const std::string& root = "");

// Moves hosted experts from their file's mapping into huge pages, which stream faster and which a GPU's
// driver can pin, and points the program at them. Each tensor then has its pages to itself. They stay in the
// mapping if they would crowd the memory, as the system can drop a file's pages but not these.
class HostedWeights {
 public:
  HostedWeights(Program& program, ThreadPool& pool, const std::string& root = "");

  size_t reserved_bytes() const { return reserved_bytes_; }

 private:
  size_t reserved_bytes_ = 0;
  std::optional<ReservedMemory> memory_;
};

// A task takes `task_bytes`, between addresses of `to` that are multiples of that.
void copy_in_parallel(std::span<const std::byte> from, std::byte* to, size_t task_bytes, ThreadPool& pool);

}  // namespace ruddle::cpu
