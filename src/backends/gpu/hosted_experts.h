// The card's side of experts that live in host memory.
//
// A short step hands each layer's input and choices over to the CPU. While that computes the experts that the
// cache lacks, the card computes the others. A long step sends the experts to the card instead.
#pragma once

#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "backends/gpu/expert_link.h"
#include "backends/gpu/expert_usage.h"
#include "backends/gpu/part_projector.h"

namespace ruddle::gpu {

// Each `op` is the index of a hosted op in the Program.
class HostedExperts {
 public:
  // Measures the link and the CPU, unless the policy makes the choice between them. The weights are loaded.
  HostedExperts(Gpu& gpu, const DeviceProgram& program, const PartProjector& parts, ExpertHost& host,
                const StepLimits& limits, const HostingPolicy& policy);

  bool streams(int rows) const { return rows >= least_streamed_rows_; }
  // Queues the whole op. Waits only while the dock is full.
  void stream(int op, int rows);

  // Or else these four, in this order. The first and last only launch kernels, so they can be recorded.
  void hand_over(int op, int rows) const;
  void start_hits(int op, int rows);
  void compute_misses(int op, int rows);
  void take_back(int op, int rows) const;
  // After each step that wasn't streamed.
  void update_cache();

  const ExpertTraffic& traffic() const { return traffic_; }

 private:
  struct Layer {
    const HostedMixture& laid_out;
    ExpertUsage usage;
    Owned<std::byte> tables;  // The pinned source of HostedMixture::tables.
  };

  // An expert on its way into the cache.
  struct Arrival {
    Layer* layer;
    ExpertUsage::Swap swap;
    std::vector<const char*> tensors;  // In the bay, in the order of the matrices' weights.
  };

  void choose_streaming(const StepLimits& limits, const HostingPolicy& policy);
  void stream_matrix(const Layer& layer, const HostedMatrix& matrix, std::span<const int> missing,
                     const std::function<void(const uint64_t*)>& multiply);
  void repack(const HostedMatrix& matrix, int experts, std::span<const char* const> tensors, char* packed,
              int count);
  void order_swaps();
  void finish_swaps();

  Gpu& gpu_;
  Driver& driver_;
  const ExpertDock& dock_;
  const PartProjector& parts_;
  ExpertHost& host_;
  Kernel* hand_over_;
  Kernel* take_back_;
  ExpertLink link_;
  float swap_margin_;
  int least_streamed_rows_ = std::numeric_limits<int>::max();
  std::map<int, Layer> layers_;
  // Pinned rows of floats. One layer has them at a time.
  Owned<std::byte> inputs_;
  Owned<std::byte> choices_;
  Owned<std::byte> sums_;
  Owned<Event> handed_over_;
  std::optional<ExpertLink::Shipment> swap_shipment_;
  std::vector<Arrival> arrivals_;
  ExpertTraffic traffic_;
};

}  // namespace ruddle::gpu
