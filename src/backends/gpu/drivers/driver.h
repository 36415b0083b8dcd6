// All that the GPU backend asks of a vendor. No vendor type crosses this interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

namespace ruddle::gpu {

// Opaque handles.
struct Module;
struct Kernel;
struct Event;
struct Graph;

// Releases its resource when the last copy goes. The Driver must outlive it.
template <class T>
using Owned = std::shared_ptr<T>;

struct Grid {
  int x = 1;
  int y = 1;
  int z = 1;
};

struct Launch {
  Kernel* kernel = nullptr;
  Grid grid;
  int threads = 0;
  int shared_bytes = 0;
};

// One card with one queue, on which work runs in order. Any failure is an Error.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual uint64_t free_bytes() = 0;
  virtual Owned<std::byte> allocate(size_t bytes) = 0;
  virtual Owned<std::byte> allocate_pinned(size_t bytes) = 0;  // Kernels can reach it at the same address.
  // Makes the process's own memory fit to upload from, for as long as the result lives. Null if the system
  // refuses.
  virtual Owned<const std::byte> pin(std::span<const std::byte> memory) = 0;

  // Queued. The host side is pinned memory, which must be left alone until the copy has run.
  virtual void upload(void* device, const void* pinned, size_t bytes) = 0;
  virtual void download(void* pinned, const void* device, size_t bytes) = 0;
  virtual void zero(void* device, size_t bytes) = 0;

  // Whether the runtime says that this card can copy straight from the other. It may be wrong.
  virtual bool reach(Driver& peer) = 0;
  virtual void copy_from(Driver& peer, void* device, const void* on_peer, size_t bytes) = 0;

  // The image must outlive the module.
  virtual Owned<Module> load_module(std::span<const std::byte> image) = 0;
  virtual Kernel* find_kernel(Module* module, const char* name) = 0;
  // `arguments` points at the kernel's one parameter, which is copied before this returns.
  virtual void launch(const Launch& launch, const void* arguments) = 0;

  virtual Owned<Event> create_event() = 0;
  virtual void mark(Event* event) = 0;
  // Waits for the work queued before the event's last mark, if it has one.
  virtual void wait(Event* event) = 0;
  virtual void wait_for_all() = 0;

  // The same card with another queue, whose copies overlap this one's kernels.
  virtual std::unique_ptr<Driver> open_another_queue() = 0;
  // Holds this queue, but not the host, until another queue has reached the event's last mark.
  virtual void queue_wait(Event* event) = 0;

  // Records the launches that `launches` makes, without running them.
  virtual Owned<Graph> record(const std::function<void()>& launches) = 0;
  virtual void replay(Graph* graph) = 0;
};

}  // namespace ruddle::gpu
