#include "backends/gpu/drivers/runtime_driver.h"

#include <atomic>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace ruddle::gpu {
namespace {

class RuntimeDriver final : public Driver {
 public:
  explicit RuntimeDriver(RuntimeCard card) : card_(std::move(card)) {
    Stream* stream = nullptr;
    check(calls().create_stream(&stream, kNonBlockingStream), "create a queue");
    stream_ = own(stream, card_.calls.destroy_stream);
  }

  uint64_t free_bytes() override {
    size_t free = 0, total = 0;
    check(calls().memory_info(&free, &total), "report its free memory");
    return free;
  }

  Owned<std::byte> allocate(size_t bytes) override {
    void* memory = nullptr;
    if (const int status = calls().allocate(&memory, bytes); status != 0) {
      fail("{} could not allocate {} ({}); close other programs that use it, or lower -c or --vram", card_.id,
           format_bytes(bytes), card_.describe(status));
    }
    return own(static_cast<std::byte*>(memory), card_.calls.free);
  }

  Owned<std::byte> allocate_pinned(size_t bytes) override {
    void* memory = nullptr;
    check(calls().allocate_pinned(&memory, bytes, 0), "pin host memory");
    return own(static_cast<std::byte*>(memory), card_.calls.free_pinned);
  }

  Owned<const std::byte> pin(std::span<const std::byte> memory) override {
    auto* start = const_cast<std::byte*>(memory.data());
    if (calls().pin(start, memory.size(), 0) != 0) return nullptr;
    return own(start, card_.calls.unpin);
  }

  void upload(void* device, const void* pinned, size_t bytes) override {
    check(calls().upload(device, pinned, bytes, stream_.get()), "copy from the host");
  }

  void download(void* pinned, const void* device, size_t bytes) override {
    check(calls().download(pinned, device, bytes, stream_.get()), "copy to the host");
  }

  void zero(void* device, size_t bytes) override {
    check(calls().fill(device, 0, bytes, stream_.get()), "clear memory");
  }

  bool reach(Driver& peer) override {
    const RuntimeCard& other = card_of(peer);
    int possible = 0;
    if (other.can_reach != card_.can_reach || select() != 0) return false;  // Another vendor's.
    if (card_.can_reach(&possible, card_.index, other.index) != 0 || possible == 0) return false;
    const int status = card_.enable_peer(other);
    return status == 0 || status == kPeerAccessAlreadyEnabled;
  }

  void copy_from(Driver& peer, void* device, const void* on_peer, size_t bytes) override {
    check(select(), "be selected");
    check(card_.copy_from(device, card_of(peer), on_peer, bytes, stream_.get()), "copy from another card");
  }

  Owned<Module> load_module(std::span<const std::byte> image) override {
    Module* module = nullptr;
    check(calls().load_module(&module, image.data()), "load its kernels");
    return own(module, card_.calls.unload_module);
  }

  Kernel* find_kernel(Module* module, const char* name) override {
    Kernel* kernel = nullptr;
    check(calls().find_kernel(&kernel, module, name), fmt::format("find the kernel {}", name));
    if (card_.prepare_kernel) check(card_.prepare_kernel(kernel), fmt::format("prepare the kernel {}", name));
    return kernel;
  }

  void launch(const Launch& launch, const void* arguments) override {
    void* parameter = const_cast<void*>(arguments);
    check(calls().launch(launch.kernel, launch.grid.x, launch.grid.y, launch.grid.z, launch.threads, 1, 1,
                         launch.shared_bytes, stream_.get(), &parameter, nullptr),
          "launch a kernel");
  }

  Owned<Event> create_event() override {
    Event* event = nullptr;
    check(calls().create_event(&event, kEventWithoutTiming), "create an event");
    return own(event, card_.calls.destroy_event);
  }

  void mark(Event* event) override { check(calls().mark_event(event, stream_.get()), "queue an event"); }
  void wait(Event* event) override { check(calls().wait_for_event(event), "finish its work"); }
  void wait_for_all() override { check(calls().wait_for_stream(stream_.get()), "finish its work"); }

  std::unique_ptr<Driver> open_another_queue() override { return std::make_unique<RuntimeDriver>(card_); }
  void queue_wait(Event* event) override {
    check(calls().queue_wait(stream_.get(), event, 0), "order its queues");
  }

  Owned<Graph> record(const std::function<void()>& launches) override {
    check(calls().begin_capture(stream_.get(), kCaptureThisThreadOnly), "start recording");
    try {
      launches();
    } catch (...) {
      GraphDescription* abandoned = nullptr;
      if (calls().end_capture(stream_.get(), &abandoned) == 0) calls().destroy_description(abandoned);
      throw;
    }
    GraphDescription* captured = nullptr;
    check(calls().end_capture(stream_.get(), &captured), "finish recording");
    const Owned<GraphDescription> description = own(captured, card_.calls.destroy_description);
    Graph* graph = nullptr;
    check(calls().instantiate(&graph, captured, nullptr, nullptr, 0), "build a recorded step");
    return own(graph, card_.calls.destroy_graph);
  }

  void replay(Graph* graph) override {
    check(calls().replay(graph, stream_.get()), "replay a recorded step");
  }

 private:
  static const RuntimeCard& card_of(Driver& driver) { return dynamic_cast<RuntimeDriver&>(driver).card_; }

  // The runtimes keep the current card for each thread, and a model may be loaded on one and run on another.
  int select() {
    thread_local uint64_t selected = 0;
    if (selected == serial_) return 0;
    const int status = card_.select();
    selected = status == 0 ? serial_ : 0;
    return status;
  }

  const RuntimeCalls& calls() {
    check(select(), "be selected");
    return card_.calls;
  }

  void check(int status, std::string_view action) const {
    if (status == 0) return;
    fail("{} failed to {} ({}); update the GPU driver, or use --device cpu", card_.id, action,
         card_.describe(status));
  }

  template <class T, class Release>
  Owned<T> own(T* resource, Release release) {
    return Owned<T>(resource, [this, release](T* handle) {
      if (select() == 0) release(handle);
    });
  }

  static inline std::atomic<uint64_t> drivers_opened = 0;
  const uint64_t serial_ = ++drivers_opened;
  RuntimeCard card_;
  Owned<Stream> stream_;
};

}  // namespace

std::unique_ptr<Driver> open_runtime_driver(RuntimeCard card) {
  return std::make_unique<RuntimeDriver>(std::move(card));
}

}  // namespace ruddle::gpu
