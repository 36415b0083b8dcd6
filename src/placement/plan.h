// What a model will take on its device, settled before anything is loaded.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/backend.h"
#include "placement/cache_choice.h"

namespace ruddle {

inline constexpr int kDefaultMicroBatch = 512;
// Far above any real use, and low enough that sizes computed from them can't overflow.
inline constexpr int kMaxContext = 1 << 24;
inline constexpr int kMaxMicroBatch = 1 << 14;
inline constexpr int kMaxSequences = 1 << 10;

struct PlanOptions {
  std::optional<int> context;      // Tokens in one sequence. 0 is the trained length; empty is automatic.
  std::optional<int> micro_batch;  // Empty is automatic: at most kDefaultMicroBatch.
  int sequences = 1;
  bool shared_context = false;  // Whether the cache holds one context for all sequences, or one for each.
  int scored_rows = 0;  // Rows of one step whose logits are needed, if more than one for each sequence.
  int adjustments = StepLimits().adjustments;
  std::optional<uint64_t> vram_bytes;
  CacheOptions cache;
};

struct Plan {
  struct DeviceShare {
    DeviceInfo device;
    uint64_t budget_bytes = 0;
    Footprint footprint;
  };

  int context = 0;
  StepLimits limits;
  CacheTypes cache_types;
  std::vector<CacheLayer> cache_layers;  // These replace the Program's before it is loaded.
  std::vector<DeviceShare> devices;      // Op::device indexes this.
  std::vector<std::string> notes;        // What the user should know about the choices made.
};

// Doesn't touch the hardware. Fails, with the numbers, if the model can't fit.
Plan make_plan(const Program& program, int trained_context, const Device& device, const PlanOptions& options);

// Carries a plan out. The program has the plan's cache layers.
std::unique_ptr<Backend> load_backend(const Program& program, Device& device, const Plan& plan);

}  // namespace ruddle
