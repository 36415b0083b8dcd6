// Spreads Project, GatedProject and ProjectHeads over the threads.
#pragma once

#include <vector>

#include "backends/cpu/float_vectors.h"
#include "backends/cpu/tile_product.h"
#include "backends/host/host_backend.h"
#include "base/thread_pool.h"

namespace ruddle::cpu {

class ProjectionRunner {
 public:
  ProjectionRunner(const Program& program, const StepLimits& limits, const Kernels& kernels, ThreadPool& pool,
                   const TileMultiplier& multiplier, const FloatVectors& vectors);

  static uint64_t scratch_bytes(const Program& program, const StepLimits& limits, int threads);

  void run(const Project& op, const Activations& in, const Activations& out);
  void run(const GatedProject& op, const Activations& in, const Activations& out);
  void run(const ProjectHeads& op, const Activations& in, const Activations& out);

 private:
  // Neighbouring channels of one segment.
  struct Task {
    int segment;
    int first_channel;
    int channels;
    int out_column;  // Of the first channel.
  };

  ProjectionInput prepare(const Activations& in, const std::optional<RmsNorm>& norm, Forms forms);
  void add_tasks(int segment, int channels, int out_column, const Activations& out);
  template <class Body>
  void run_tasks(const Body& body);

  const Kernels& kernels_;
  ThreadPool& pool_;
  const TileMultiplier& multiplier_;
  const FloatVectors& vectors_;
  InputSpace inputs_;
  std::vector<Task> tasks_;
};

}  // namespace ruddle::cpu
