// Carries hosted experts to the card, on a queue of its own, so that they arrive while kernels run.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>

#include "backends/gpu/device_program.h"
#include "backends/gpu/gpu.h"

namespace ruddle::gpu {

class ExpertLink {
 public:
  // One load of weights on its way to a bay of the dock.
  struct Shipment {
    char* bay;
    size_t used = 0;
    std::byte* staging;
    uint64_t* table;  // [expert]: the caller's to fill.
    uint64_t* table_on_card;
    Event* arrived;
    Event* unloaded;
  };

  ExpertLink(Gpu& gpu, const DeviceProgram& program, ExpertHost& host);
  ~ExpertLink();

  // As far as the system allows; other tensors go through staging buffers. It may use up all that the system
  // will pin, so it comes after every other allocation.
  void pin(const Experts& op);

  // So many bytes of weights fit in a shipment, beside the padding of three add()s.
  size_t capacity() const { return dock_.bay_bytes - 3 * kBayAlignment; }
  uint64_t pinned_bytes() const { return pinned_bytes_; }

  // Waits until the next bay is free.
  Shipment start();
  // Copies these parts of a tensor to lie one after another, and returns where.
  const char* add(Shipment& shipment, const Weight& tensor, int parts, std::span<const int> wanted);
  void add_table(const Shipment& shipment, int experts);
  // What the main queue is given from now on runs after the shipment's arrival.
  void receive(const Shipment& shipment);
  // The bay is free once the main queue gets here.
  void release(const Shipment& shipment);

  // Seconds for each byte, through a tensor's own path.
  double measure(const Experts& op);

 private:
  struct Bay {
    Owned<std::byte> staging;
    Owned<std::byte> table;
    Owned<Event> arrived;
    Owned<Event> unloaded;
  };

  Driver& main_;
  std::unique_ptr<Driver> copies_;
  const ExpertDock& dock_;
  ExpertHost& host_;
  std::array<Bay, ExpertDock::kBays> bays_;
  size_t shipments_ = 0;
  std::map<const std::byte*, Owned<const std::byte>> pinned_;  // By tensor.
  uint64_t pinned_bytes_ = 0;
  bool pinning_refused_ = false;
};

}  // namespace ruddle::gpu
