// HIP's functions for allocating, copying and filling memory.

#include <cstring>

#include "runtime/runtime.h"

namespace ruddle::hipsim {
namespace {

uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

uint64_t free_bytes(const Device& device) {
  const uint64_t idle = device.card.reported_free_bytes.value_or(device.card.memory_bytes);
  return idle - std::min(idle, device.used_bytes);
}

// A bad range is refused at the call. Queued work looks it up again, as it may be freed by then.
void check_range(Runtime& runtime, const void* pointer, size_t bytes) {
  try {
    runtime.memory.require(address_of(pointer), bytes);
  } catch (const Fault& error) {
    throw Fault(Status::kInvalidValue, error.what());
  }
}

bool is_pinned(Runtime& runtime, const void* pointer, size_t bytes) {
  if (!pointer) fault(Status::kInvalidValue, "the host pointer is null");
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
  (kind == MemoryKind::kDevice ? device.used_bytes : runtime.pinned_bytes) -= allocation->size();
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
    if (!device.card.overcommits &&
        (bytes > free_bytes(device) || device.used_bytes + bytes > device.card.memory_bytes)) {
      fault(Status::kOutOfMemory, "{} bytes don't fit beside the {} in use", bytes, device.used_bytes);
    }
    *pointer = reinterpret_cast<void*>(runtime.memory.allocate(MemoryKind::kDevice, index, bytes).address());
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
    *pointer = runtime.memory.allocate(MemoryKind::kPinnedHost, runtime.usable_device(), bytes).bytes();
    runtime.pinned_bytes += bytes;
    runtime.peak_pinned_bytes = std::max(runtime.peak_pinned_bytes, runtime.pinned_bytes);
  });
}

HIPSIM_API Status hipHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  return api_call(__func__, [&](Runtime& runtime) {
    if (!is_pinned(runtime, on_host, 1)) fault(Status::kInvalidValue, "{} is not pinned", on_host);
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
    if (pinned || queue->is_capturing()) {
      runtime.enqueue(*queue, [=, &runtime] {
        store(runtime, to, pinned ? contents(runtime, from, bytes) : from, bytes);
      });
    } else {
      runtime.enqueue(*queue, [to, &runtime, staged = std::vector(from, from + bytes)] {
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
      std::memcpy(pinned ? contents(runtime, to, bytes) : to, contents(runtime, from, bytes), bytes);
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
