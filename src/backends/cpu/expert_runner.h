// Runs Experts. Each pair of a row and one of its choices is a slot, and slots are sorted by expert, so that
// an expert's weights are read once for all its rows. All experts share one parallel region for gate and up,
// and one for down.
#pragma once

#include <vector>

#include "backends/cpu/tile_product.h"
#include "backends/host/host_backend.h"
#include "base/thread_pool.h"

namespace ruddle::cpu {

class ExpertRunner {
 public:
  ExpertRunner(const Program& program, const StepLimits& limits, const Kernels& kernels, ThreadPool& pool,
               const TileMultiplier& multiplier);

  static uint64_t scratch_bytes(const Program& program, const StepLimits& limits);

  void run(const Experts& op, const Activations& in, const Activations& choices, const Activations& out);

 private:
  struct Sizes {
    InputSpace::Size inputs;
    InputSpace::Size hidden;
    size_t results = 1;

    Sizes(const Program& program, const StepLimits& limits);
  };

  // Up to kPassRows slots of one expert.
  struct Group {
    int expert;
    int first_slot;
    int slots;
  };

  struct Task {
    Group group;
    int first_channel;
    int channels;
  };

  ExpertRunner(const Sizes& sizes, const Kernels& kernels, ThreadPool& pool,
               const TileMultiplier& multiplier);

  void sort_slots(const Experts& op, const Activations& choices);
  void gather(const Experts& op, const Activations& in, const InputSpace::Rows& inputs);
  template <class Body>
  void run_tasks(int channels, const Body& body);
  void add_results(const Experts& op, const Activations& results, const Activations& choices,
                   const Activations& out);

  const Kernels& kernels_;
  ThreadPool& pool_;
  const TileMultiplier& multiplier_;
  InputSpace inputs_;            // A row for each slot.
  InputSpace hidden_;            // Likewise.
  ReservedMemory results_;       // [slots][width]
  std::vector<int> next_slots_;  // [experts]
  std::vector<int> slots_;       // [rows][used]
  std::vector<Group> groups_;
  std::vector<Task> tasks_;
};

}  // namespace ruddle::cpu
