// The Driver for HIP and CUDA, whose module-level calls differ only in name.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backends/gpu/drivers/driver.h"

namespace ruddle::gpu {

struct Stream;
struct GraphDescription;

// Both runtimes give these the same values.
inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr int kCaptureThisThreadOnly = 1;
inline constexpr int kPeerAccessAlreadyEnabled = 704;

// Each returns the runtime's status, where 0 is success.
struct RuntimeCalls {
  int (*memory_info)(size_t* free, size_t* total);
  int (*allocate)(void** device, size_t bytes);
  int (*free)(void* device);
  int (*allocate_pinned)(void** host, size_t bytes, unsigned flags);
  int (*free_pinned)(void* host);
  int (*pin)(void* host, size_t bytes, unsigned flags);
  int (*unpin)(void* host);
  int (*upload)(void* device, const void* host, size_t bytes, Stream* stream);
  int (*download)(void* host, const void* device, size_t bytes, Stream* stream);
  int (*fill)(void* device, unsigned char value, size_t bytes, Stream* stream);
  int (*create_stream)(Stream** stream, unsigned flags);
  int (*destroy_stream)(Stream* stream);
  int (*wait_for_stream)(Stream* stream);
  int (*create_event)(Event** event, unsigned flags);
  int (*destroy_event)(Event* event);
  int (*mark_event)(Event* event, Stream* stream);
  int (*wait_for_event)(Event* event);
  int (*queue_wait)(Stream* stream, Event* event, unsigned flags);
  int (*load_module)(Module** module, const void* image);
  int (*unload_module)(Module* module);
  int (*find_kernel)(Kernel** kernel, Module* module, const char* name);
  int (*launch)(Kernel* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream, void** parameters,
                void** extra);
  int (*begin_capture)(Stream* stream, int mode);
  int (*end_capture)(Stream* stream, GraphDescription** description);
  int (*instantiate)(Graph** graph, GraphDescription* description, void* failed_node, char* log,
                     size_t log_size);
  int (*destroy_description)(GraphDescription* description);
  int (*destroy_graph)(Graph* graph);
  int (*replay)(Graph* graph, Stream* stream);
};

struct RuntimeCard {
  std::string id;  // For messages.
  RuntimeCalls calls;
  std::function<std::string(int status)> describe;
  std::function<int()> select;                 // Makes this the calling thread's card.
  std::function<int(Kernel*)> prepare_kernel;  // Optional.

  // The runtimes differ in how they name a peer: HIP by its index, and CUDA by that or its context.
  int index = 0;
  void* context = nullptr;
  int (*can_reach)(int* result, int index, int peer_index) = nullptr;
  std::function<int(const RuntimeCard& peer)> enable_peer;
  std::function<int(void* to, const RuntimeCard& peer, const void* from, size_t bytes, Stream*)> copy_from;
};

std::unique_ptr<Driver> open_runtime_driver(RuntimeCard card);

}  // namespace ruddle::gpu
