#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "machine/device_memory.h"
#include "machine/fault.h"
#include "machine/kernel.h"
#include "runtime/cards.h"
#include "runtime/pinned_memory.h"
#include "runtime/stream.h"

// Marks a function of the library's interface.
#define HIPSIM_API extern "C" __attribute__((visibility("default")))

namespace ruddle::hipsim {

struct Upload {
  uint64_t bytes;
  bool pinned;
  uint64_t count;  // of like uploads in a row
};

struct Device {
  Card card;
  std::shared_ptr<Stream> null_stream;
  Status lost = Status::kSuccess;  // after a fault in queued work, every later use of the card gives this

  std::set<int> enabled_peers;
  std::set<uint64_t> spilled_addresses;

  uint64_t used_bytes = 0;
  uint64_t spilled_bytes = 0;  // the part of used_bytes that lies in system memory
  uint64_t peak_spilled_bytes = 0;
  uint64_t peak_bytes = 0;
  uint64_t allocations = 0;
  uint64_t largest_allocation = 0;
  uint64_t streams_created = 0;
  std::map<std::string, uint64_t> calls;
  std::vector<Upload> uploads;
};

struct Module {
  int device;
  uint64_t image_address;
  std::vector<std::shared_ptr<Kernel>> kernels;
};

struct Function {
  std::weak_ptr<Module> module;
  std::shared_ptr<Kernel> kernel;
};

struct Event {
  std::shared_ptr<Stream> stream;  // null until recorded
  uint64_t mark = 0;
  std::shared_ptr<double> reached_at_ms;
};

struct Graph {
  int device;
  std::vector<Work> work;
};

// The objects of one kind that the caller holds handles to. A stale handle is an error, not a crash.
template <class T>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  void* add(T object) {
    auto shared = std::make_shared<T>(std::move(object));
    void* handle = shared.get();
    objects_[handle] = std::move(shared);
    return handle;
  }
  const std::shared_ptr<T>& at(void* handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) fault(Status::kInvalidHandle, "{} is not a live {}", handle, kind_);
    return found->second;
  }
  std::shared_ptr<T> remove(void* handle) {
    std::shared_ptr<T> object = at(handle);
    objects_.erase(handle);
    return object;
  }
  const std::map<void*, std::shared_ptr<T>>& all() const { return objects_; }

 private:
  const char* kind_;
  std::map<void*, std::shared_ptr<T>> objects_;
};

// All state of the library. It reads the environment when it is made, at the first call.
struct Runtime {
  Runtime();

  Device& device(int index);
  // The calling thread's card. Faults if that card is lost.
  int usable_device();
  void select_device(int index);
  // A null handle is the current card's default stream. Faults if the stream's card is lost.
  std::shared_ptr<Stream> stream(void* handle);

  void enqueue(Stream& stream, Work work);
  void synchronize(int device_index);
  void forbid_during_capture();

  std::vector<Device> devices;
  AddressSpace memory;
  Handles<Stream> streams{"stream"};
  Handles<Event> events{"event"};
  Handles<Module> modules{"module"};
  Handles<Function> functions{"function"};
  Handles<Graph> graphs{"graph"};
  Handles<Graph> executable_graphs{"executable graph"};
  std::vector<std::shared_ptr<Kernel>> used_kernels;
  PinnedMemory pinned;

  std::string report_path;  // empty for no report
  uint64_t seed;
  uint64_t branch_limit;
  int version;
};

// Runs the body of an API function under the library's lock, and turns a failure into its HIP error.
Status api_call(const char* name, const std::function<void(Runtime&)>& body);

// An output parameter, checked.
template <class T>
T& output(T* pointer) {
  if (!pointer) fault(Status::kInvalidValue, "a pointer for a result is null");
  return *pointer;
}

}  // namespace ruddle::hipsim
