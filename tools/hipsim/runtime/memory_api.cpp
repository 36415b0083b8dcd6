// HIP's functions for allocating, copying and filling memory.

#include <chrono>
#include <cstring>
#include <span>
#include <thread>

#include "runtime/runtime.h"

namespace ruddle::hipsim {
namespace {

uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

uint64_t resident_bytes(const Device& device) { return device.used_bytes - device.spilled_bytes; }

uint64_t free_bytes(const Device& device) {
  const uint64_t idle = device.card.reported_free_bytes.value_or(device.card.memory_bytes);
  return idle - std::min(idle, resident_bytes(device));
}

// A bad range is refused at the call. Queued work looks it up again, as it may be freed by then.
void check_range(Runtime& runtime, const void* pointer, size_t bytes) {
  try {
    runtime.memory.require(address_of(pointer), bytes);
  } catch (const Fault& error) {
    throw Fault(Status::kInvalidValue, error.what());
  }
}

void check_range_on_card(Runtime& runtime, const void* pointer, size_t bytes, int device) {
  runtime.device(device);
  check_range(runtime, pointer, bytes);
  const Allocation& allocation = runtime.memory.require(address_of(pointer), bytes);
  if (allocation.kind() != MemoryKind::kDevice || allocation.device() != device)
    fault(Status::kInvalidValue, "{} is not memory of card {}", pointer, device);
}

bool is_registered(Runtime& runtime, const void* pointer, size_t bytes) {
  const PinnedMemory::Range* range = runtime.pinned.range_at(address_of(pointer));
  if (range && bytes > range->address + range->bytes - address_of(pointer)) {
    fault(Status::kInvalidValue, "{} bytes at {} run past the end of the {} registered at {:#x}", bytes,
          pointer, range->bytes, range->address);
  }
  return range != nullptr;
}

bool is_pinned(Runtime& runtime, const void* pointer, size_t bytes) {
  if (!pointer) fault(Status::kInvalidValue, "the host pointer is null");
  if (is_registered(runtime, pointer, bytes)) return true;
  const Allocation* allocation = runtime.memory.find(address_of(pointer), 1);
  if (!allocation) return false;
  if (allocation->kind() != MemoryKind::kPinnedHost)
    fault(Status::kInvalidValue, "{} is not host memory", pointer);
  check_range(runtime, pointer, bytes);
  return true;
}

uint8_t* contents(Runtime& runtime, const void* pointer, size_t bytes) {
  Allocation& allocation = runtime.memory.require(address_of(pointer), bytes);
  const uint64_t offset = address_of(pointer) - allocation.address();
  allocation.materialize(offset, bytes);
  return allocation.bytes() + offset;
}

// For queued work, since the memory may have been freed or unregistered after the call.
void require_still_pinned(Runtime& runtime, const void* pointer, size_t bytes) {
  if (!is_registered(runtime, pointer, bytes)) runtime.memory.require(address_of(pointer), bytes);
}

void wait_for_link(const Card& card, size_t bytes) {
  if (!card.link_bytes_per_second) return;
  const double seconds = static_cast<double>(bytes) / static_cast<double>(*card.link_bytes_per_second);
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

void store(Runtime& runtime, void* to, const uint8_t* from, size_t bytes) {
  Allocation& allocation = runtime.memory.require(address_of(to), bytes);
  allocation.write(address_of(to) - allocation.address(), from, bytes);
}

void note_upload(Device& device, uint64_t bytes, bool pinned) {
  std::vector<Upload>& uploads = device.uploads;
  if (uploads.empty() || uploads.back().bytes != bytes || uploads.back().pinned != pinned) {
    uploads.push_back({bytes, pinned, 0});
  }
  ++uploads.back().count;
}

void release(Runtime& runtime, void* pointer, MemoryKind kind) {
  if (!pointer) return;
  runtime.forbid_during_capture();
  const Allocation* allocation = runtime.memory.find(address_of(pointer), 1);
  if (!allocation || allocation->address() != address_of(pointer) || allocation->kind() != kind) {
    fault(Status::kInvalidValue, "{} is not the start of a live allocation of this kind", pointer);
  }
  Device& device = runtime.device(allocation->device());
  runtime.synchronize(allocation->device());
  if (kind == MemoryKind::kDevice) {
    device.used_bytes -= allocation->size();
    if (device.spilled_addresses.erase(address_of(pointer))) device.spilled_bytes -= allocation->size();
  } else {
    runtime.pinned.remove(allocation->size());
  }
  runtime.memory.release(address_of(pointer));
}

}  // namespace

HIPSIM_API Status hipMemGetInfo(size_t* free, size_t* total) {
  return api_call(__func__, [&](Runtime& runtime) {
    const Device& device = runtime.device(runtime.usable_device());
    output(free) = free_bytes(device);
    output(total) = device.card.memory_bytes;
  });
}

HIPSIM_API Status hipMalloc(void** pointer, size_t bytes) {
  return api_call(__func__, [&](Runtime& runtime) {
    output(pointer) = nullptr;
    runtime.forbid_during_capture();
    const int index = runtime.usable_device();
    Device& device = runtime.device(index);
    if (bytes == 0) return;
    const bool spills = resident_bytes(device) > device.card.spill_bytes.value_or(UINT64_MAX);
    if (!spills && !device.card.overcommits &&
        (bytes > free_bytes(device) || resident_bytes(device) + bytes > device.card.memory_bytes)) {
      fault(Status::kOutOfMemory, "{} bytes don't fit beside the {} in use", bytes, device.used_bytes);
    }
    *pointer = reinterpret_cast<void*>(runtime.memory.allocate(MemoryKind::kDevice, index, bytes).address());
    if (spills) {
      device.spilled_addresses.insert(address_of(*pointer));
      device.spilled_bytes += bytes;
      device.peak_spilled_bytes = std::max(device.peak_spilled_bytes, device.spilled_bytes);
    }
    ++device.allocations;
    device.used_bytes += bytes;
    device.peak_bytes = std::max(device.peak_bytes, device.used_bytes);
    device.largest_allocation = std::max<uint64_t>(device.largest_allocation, bytes);
  });
}

HIPSIM_API Status hipHostMalloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return api_call(__func__, [&](Runtime& runtime) {
    output(pointer) = nullptr;
    runtime.forbid_during_capture();
    if (bytes == 0) return;
    runtime.pinned.require_room(bytes);
    *pointer = runtime.memory.allocate(MemoryKind::kPinnedHost, runtime.usable_device(), bytes).bytes();
    runtime.pinned.add(bytes);
  });
}

HIPSIM_API Status hipHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  return api_call(__func__, [&](Runtime& runtime) {
    runtime.forbid_during_capture();
    if (!pointer || bytes == 0 || bytes > UINT64_MAX - address_of(pointer))
      fault(Status::kInvalidValue, "{} bytes at {} are not a range of host memory", bytes, pointer);
    if (runtime.memory.find(address_of(pointer), 1) && is_pinned(runtime, pointer, 1))
      fault(Status::kHostMemoryAlreadyRegistered, "{} is from hipHostMalloc, so it is pinned already",
            pointer);
    runtime.pinned.register_range({address_of(pointer), bytes, runtime.usable_device()});
  });
}

// Like HIP, it waits only for the card that registered the range.
HIPSIM_API Status hipHostUnregister(void* pointer) {
  return api_call(__func__, [&](Runtime& runtime) {
    runtime.forbid_during_capture();
    if (!pointer) fault(Status::kInvalidValue, "the host pointer is null");
    const PinnedMemory::Range* range = runtime.pinned.range_at(address_of(pointer));
    if (!range || range->address != address_of(pointer))
      fault(Status::kHostMemoryNotRegistered, "{} is not the start of a registered range", pointer);
    runtime.synchronize(range->device);
    runtime.pinned.unregister_range(address_of(pointer));
  });
}

HIPSIM_API Status hipHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  return api_call(__func__, [&](Runtime& runtime) {
    if (!is_pinned(runtime, on_host, 1)) fault(Status::kInvalidValue, "{} is not pinned", on_host);
    if (is_registered(runtime, on_host, 1))
      fault(Status::kInvalidValue,
            "kernels' access to registered memory is not simulated; use hipHostMalloc");
    output(on_device) = on_host;
  });
}

HIPSIM_API Status hipFree(void* pointer) {
  return api_call(__func__, [&](Runtime& runtime) { release(runtime, pointer, MemoryKind::kDevice); });
}

HIPSIM_API Status hipHostFree(void* pointer) {
  return api_call(__func__, [&](Runtime& runtime) { release(runtime, pointer, MemoryKind::kPinnedHost); });
}

// HIP stages pageable memory before it returns. Pinned memory, and any in a graph, is read when the copy
// runs.
HIPSIM_API Status hipMemcpyHtoDAsync(void* to, const uint8_t* from, size_t bytes, void* stream) {
  return api_call(__func__, [&](Runtime& runtime) {
    const auto queue = runtime.stream(stream);
    if (bytes == 0) return;
    check_range(runtime, to, bytes);
    const bool pinned = is_pinned(runtime, from, bytes);
    note_upload(runtime.device(queue->device()), bytes, pinned);
    const Card& card = runtime.device(queue->device()).card;
    if (pinned || queue->is_capturing()) {
      runtime.enqueue(*queue, [=, &runtime, &card] {
        if (pinned) require_still_pinned(runtime, from, bytes);
        wait_for_link(card, bytes);
        store(runtime, to, from, bytes);
      });
    } else {
      runtime.enqueue(*queue, [to, &runtime, &card, staged = std::vector(from, from + bytes)] {
        wait_for_link(card, staged.size());
        store(runtime, to, staged.data(), staged.size());
      });
    }
  });
}

HIPSIM_API Status hipMemcpyDtoHAsync(void* to, const void* from, size_t bytes, void* stream) {
  return api_call(__func__, [&](Runtime& runtime) {
    const auto queue = runtime.stream(stream);
    if (bytes == 0) return;
    check_range(runtime, from, bytes);
    runtime.enqueue(*queue, [=, &runtime, pinned = is_pinned(runtime, to, bytes)] {
      if (pinned) require_still_pinned(runtime, to, bytes);
      std::memcpy(to, contents(runtime, from, bytes), bytes);
    });
  });
}

HIPSIM_API Status hipMemcpyDtoDAsync(void* to, const void* from, size_t bytes, void* stream) {
  return api_call(__func__, [&](Runtime& runtime) {
    const auto queue = runtime.stream(stream);
    if (bytes == 0) return;
    check_range(runtime, to, bytes);
    check_range(runtime, from, bytes);
    runtime.enqueue(*queue, [=, &runtime] { store(runtime, to, contents(runtime, from, bytes), bytes); });
  });
}

// It needs no peer access, as HIP then goes through the host. HIP ignores the cards' numbers, but CUDA
// doesn't.
HIPSIM_API Status hipMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                                     void* stream) {
  return api_call(__func__, [&](Runtime& runtime) {
    const auto queue = runtime.stream(stream);
    if (bytes == 0) return;
    check_range_on_card(runtime, to, bytes, to_device);
    check_range_on_card(runtime, from, bytes, from_device);
    const bool corrupts =
        to_device != from_device && runtime.device(to_device).card.peers == Card::Peers::kCorrupt;
    runtime.enqueue(*queue, [=, &runtime] {
      store(runtime, to, contents(runtime, from, bytes), bytes);
      if (!corrupts) return;
      for (uint8_t& byte : std::span(contents(runtime, to, bytes), bytes)) byte = ~byte;
    });
  });
}

HIPSIM_API Status hipMemsetD8Async(void* to, unsigned char value, size_t bytes, void* stream) {
  return api_call(__func__, [&](Runtime& runtime) {
    const auto queue = runtime.stream(stream);
    if (bytes == 0) return;
    check_range(runtime, to, bytes);
    runtime.enqueue(*queue, [=, &runtime] {
      Allocation& allocation = runtime.memory.require(address_of(to), bytes);
      allocation.fill(address_of(to) - allocation.address(), value, bytes);
    });
  });
}

}  // namespace ruddle::hipsim
