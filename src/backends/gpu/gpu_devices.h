// Finding and opening GPUs of either vendor.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/drivers/findings.h"
#include "ops/backend.h"

namespace ruddle::gpu {

struct Family;
struct Tuning;

struct GpuOptions {
  enum class Operands { kBest, kF16, kInt8 };
  Operands prefill_operands = Operands::kBest;  // kBest follows the card's tuning, or its family's table.
  bool record_steps = true;                     // Replay decode steps as graphs.
  const Tuning* tuning = nullptr;               // Overrides both. It is copied when the card is opened.
};

struct GpuCandidate {
  DeviceInfo info;
  bool usable = false;
  std::string reason;  // Why it is or isn't usable, with the remedy.
  bool integrated = false;
  std::string pci_address;  // Where known.
  std::string driver;       // With its version.
  int compute_units = 0;
};

// Whose kernels a usable card runs.
const Family& family_of(const GpuCandidate& card);

struct GpuSurvey : Findings {
  std::vector<GpuCandidate> candidates;  // Usable ones first, then discrete ones, then the largest.

  // Fails with the reason if there is no such card, or it is unusable.
  const GpuCandidate& usable_card(std::string_view id) const;
};

// Never throws for a missing driver, and allocates nothing on any card.
GpuSurvey survey_gpus();

// `id` is "hip:N" or "cuda:N". Fails with the reason if that card is absent or unusable.
std::unique_ptr<Device> open_gpu(std::string_view id, const GpuOptions& options = {});

// A card that is not here, to plan for, with `index` in its id. Fails for an unknown target.
std::unique_ptr<Device> assumed_gpu(std::string_view target, uint64_t memory_bytes, int index = 0);

// The targets whose kernels this binary holds.
std::vector<std::string> built_targets();

}  // namespace ruddle::gpu
