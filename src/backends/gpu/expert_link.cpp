#include "backends/gpu/expert_link.h"

#include <algorithm>
#include <numeric>

#include "base/elapsed.h"
#include "base/error.h"
#include "base/log.h"
#include "base/mapped_file.h"

namespace ruddle::gpu {

ExpertLink::ExpertLink(Gpu& gpu, const DeviceProgram& program, ExpertHost& host)
    : main_(gpu.driver()), copies_(main_.open_another_queue()), dock_(program.dock), host_(host) {
  for (Bay& bay : bays_) {
    bay = {.staging = main_.allocate_pinned(dock_.bay_bytes),
           .table = main_.allocate_pinned(sizeof(uint64_t) * kMaxExperts),
           .arrived = copies_->create_event(),
           .unloaded = main_.create_event()};
  }
}

ExpertLink::~ExpertLink() {
  try {
    copies_->wait_for_all();
  } catch (const Error& error) {
    log_debug("while unloading: {}", error.what());
  }
}

// Runtimes lock a mapping's pages one by one, which crawls, and a file may be larger than the memory.
void ExpertLink::pin(const Experts& op) {
  for (const Weight* tensor : {&op.gate, &op.up, &op.down}) {
    const std::span bytes(tensor->data, tensor->bytes());
    if (pinning_refused_ || is_mapped_from_file(bytes)) return;
    Owned<const std::byte> pinned = main_.pin(bytes);
    pinning_refused_ = !pinned;
    if (pinning_refused_) return;
    pinned_[tensor->data] = std::move(pinned);
    pinned_bytes_ += bytes.size();
  }
}

ExpertLink::Shipment ExpertLink::start() {
  const size_t index = shipments_++ % bays_.size();
  const Bay& bay = bays_[index];
  main_.wait(bay.unloaded.get());
  return {.bay = dock_.bays[index],
          .staging = bay.staging.get(),
          .table = reinterpret_cast<uint64_t*>(bay.table.get()),
          .table_on_card = dock_.tables[index],
          .arrived = bay.arrived.get(),
          .unloaded = bay.unloaded.get()};
}

const char* ExpertLink::add(Shipment& shipment, const Weight& tensor, int parts,
                            std::span<const int> wanted) {
  const size_t part_bytes = tensor.bytes() / parts, start = round_up(shipment.used, kBayAlignment);
  shipment.used = start + wanted.size() * part_bytes;
  RUDDLE_INVARIANT(shipment.used <= dock_.bay_bytes);
  const bool is_pinned = pinned_.contains(tensor.data);
  // Neighbours travel in one copy.
  for (size_t first = 0, end = 1; first < wanted.size(); first = end++) {
    while (end < wanted.size() && wanted[end] == wanted[end - 1] + 1) ++end;
    const std::span source(tensor.data + wanted[first] * part_bytes, (end - first) * part_bytes);
    const size_t offset = start + first * part_bytes;
    if (is_pinned) {
      copies_->upload(shipment.bay + offset, source.data(), source.size());
    } else {
      host_.copy(source, shipment.staging + offset);
    }
  }
  if (!is_pinned && !wanted.empty())
    copies_->upload(shipment.bay + start, shipment.staging + start, shipment.used - start);
  return shipment.bay + start;
}

// On this queue too, since on the main one it would wait behind later shipments for the card's copy engine.
void ExpertLink::add_table(const Shipment& shipment, int experts) {
  copies_->upload(shipment.table_on_card, shipment.table, sizeof(uint64_t) * experts);
}

void ExpertLink::receive(const Shipment& shipment) {
  copies_->mark(shipment.arrived);
  main_.queue_wait(shipment.arrived);
}

void ExpertLink::release(const Shipment& shipment) { main_.mark(shipment.unloaded); }

double ExpertLink::measure(const Experts& op) {
  const size_t part_bytes = op.down.bytes() / op.count;
  std::vector<int> parts(std::min<size_t>(capacity() / part_bytes, op.count));
  std::iota(parts.begin(), parts.end(), 0);
  const auto seconds_for = [&](int shipments) {
    return seconds_to([&] {
      for (int i = 0; i < shipments; ++i) {
        Shipment shipment = start();
        add(shipment, op.down, op.count, parts);
      }
      copies_->wait_for_all();
    });
  };
  seconds_for(ExpertDock::kBays);  // May wait for the disk, or for the link to leave a state of low power.
  return seconds_for(ExpertDock::kBays) / static_cast<double>(ExpertDock::kBays * parts.size() * part_bytes);
}

}  // namespace ruddle::gpu
