// Spreads Project and GatedProject over the threads.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/float_vectors.h"
#include "backends/cpu/kernels.h"
#include "backends/host/host_backend.h"
#include "base/thread_pool.h"

namespace ruddle::cpu {

class ProjectionRunner {
 public:
  ProjectionRunner(const Program& program, const StepLimits& limits, const Kernels& kernels, ThreadPool& pool,
                   const FloatVectors& vectors);

  static uint64_t scratch_bytes(const Program& program, const StepLimits& limits, int threads);

  void run(const Project& op, const Activations& in, const Activations& out);
  void run(const GatedProject& op, const Activations& in, const Activations& out);

 private:
  struct ThreadScratch;

  // Neighbouring channels of one segment.
  struct Task {
    int segment;
    int first_channel;
    int end_channel;
    int out_column;  // Of the segment's channel 0.
  };

  // Which forms of the input the op's weights need.
  struct Forms {
    bool floats = false;
    bool quantized = false;

    void add(const Weight& weight) { (weight_format(weight.type).quantized ? quantized : floats) = true; }
  };

  ProjectionInput prepare(const Activations& in, const std::optional<RmsNorm>& norm, Forms forms);
  void add_tasks(int segment, int channels, int out_column, const Activations& out);
  template <class Body>
  void for_each_tile(const Body& body);
  void multiply(const Weight& weight, int first_channel, int channels, const ProjectionInput& input,
                ThreadScratch& scratch, float* products) const;

  const Kernels& kernels_;
  ThreadPool& pool_;
  const FloatVectors& vectors_;
  ReservedMemory floats_;     // ProjectionInput::floats
  ReservedMemory quantized_;  // ProjectionInput::quantized
  ReservedMemory thread_scratch_;
  std::vector<Task> tasks_;
};

}  // namespace ruddle::cpu
