// Runs Route: the router's product in f32, then each row's choice.
#pragma once

#include <unordered_map>
#include <vector>

#include "backends/cpu/projection_runner.h"

namespace ruddle::cpu {

class RouteRunner {
 public:
  RouteRunner(const Program& program, const StepLimits& limits, const Kernels& kernels, ThreadPool& pool,
              ProjectionRunner& projections, const FloatVectors& vectors);

  static uint64_t scratch_bytes(const Program& program, const StepLimits& limits);

  // `normed` is null if the op has no such buffer.
  void run(const Route& op, const Activations& in, float* normed, const Activations& choices);

 private:
  struct Router {
    std::vector<float> expanded;  // Of a quantized router, whose kernels would round the input.
    Project product;
  };

  const Kernels& kernels_;
  ThreadPool& pool_;
  ProjectionRunner& projections_;
  const FloatVectors& vectors_;
  std::unordered_map<const Route*, Router> routers_;
  std::vector<float> scratch_;  // The logits, then the normed rows if the op doesn't keep them.
};

}  // namespace ruddle::cpu
