// HIP's functions for streams, events and graphs.

#include <chrono>

#include "runtime/runtime.h"

namespace ruddle::hipsim {
namespace {

void create_stream(Runtime& runtime, void** stream) {
  const int device = runtime.usable_device();
  output(stream) = runtime.streams.add(Stream(device));
  ++runtime.device(device).streams_created;
}

Stream& not_capturing(Stream& stream) {
  if (stream.is_capturing()) {
    stream.invalidate_capture();
    fault(Status::kCaptureUnsupported, "this call is not allowed on a stream that is capturing");
  }
  return stream;
}

void require_ready(bool ready) {
  if (!ready) throw Fault(Status::kNotReady, "");
}

// Null for an event that was never recorded, which counts as complete.
Stream* stream_of(Runtime& runtime, const Event& event) {
  if (!event.stream) return nullptr;
  const Status lost = runtime.device(event.stream->device()).lost;
  if (lost != Status::kSuccess) throw Fault(lost, "");
  return event.stream.get();
}

double now_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

void instantiate(Runtime& runtime, void** executable, void* graph) {
  output(executable) = runtime.executable_graphs.add(*runtime.graphs.at(graph));
}

}  // namespace

HIPSIM_API Status hipStreamCreate(void** stream) {
  return api_call(__func__, [&](Runtime& runtime) { create_stream(runtime, stream); });
}

HIPSIM_API Status hipStreamCreateWithFlags(void** stream, unsigned /*flags*/) {
  return api_call(__func__, [&](Runtime& runtime) { create_stream(runtime, stream); });
}

HIPSIM_API Status hipStreamDestroy(void* stream) {
  return api_call(__func__, [&](Runtime& runtime) { runtime.streams.remove(stream)->finish(); });
}

HIPSIM_API Status hipStreamSynchronize(void* stream) {
  return api_call(__func__, [&](Runtime& runtime) { not_capturing(*runtime.stream(stream)).finish(); });
}

HIPSIM_API Status hipStreamQuery(void* stream) {
  return api_call(__func__, [&](Runtime& runtime) {
    Stream& queue = not_capturing(*runtime.stream(stream));
    require_ready(queue.poll(queue.mark()));
  });
}

HIPSIM_API Status hipDeviceSynchronize() {
  return api_call(__func__, [](Runtime& runtime) {
    runtime.forbid_during_capture();
    runtime.synchronize(runtime.usable_device());
  });
}

HIPSIM_API Status hipEventCreateWithFlags(void** event, unsigned /*flags*/) {
  return api_call(__func__, [&](Runtime& runtime) { output(event) = runtime.events.add({}); });
}

HIPSIM_API Status hipEventDestroy(void* event) {
  return api_call(__func__, [&](Runtime& runtime) { runtime.events.remove(event); });
}

HIPSIM_API Status hipEventRecord(void* event, void* stream) {
  return api_call(__func__, [&](Runtime& runtime) {
    Event& recorded = *runtime.events.at(event);
    const auto queue = runtime.stream(stream);
    const auto time = std::make_shared<double>();
    not_capturing(*queue).enqueue([time] { *time = now_ms(); });
    recorded = {queue, queue->mark(), time};
  });
}

HIPSIM_API Status hipEventSynchronize(void* event) {
  return api_call(__func__, [&](Runtime& runtime) {
    const Event& awaited = *runtime.events.at(event);
    if (Stream* queue = stream_of(runtime, awaited)) queue->run_until(awaited.mark);
  });
}

HIPSIM_API Status hipEventQuery(void* event) {
  return api_call(__func__, [&](Runtime& runtime) {
    const Event& polled = *runtime.events.at(event);
    if (Stream* queue = stream_of(runtime, polled)) require_ready(queue->poll(polled.mark));
  });
}

// The time is the simulator's own, and says nothing of a real card.
HIPSIM_API Status hipEventElapsedTime(float* milliseconds, void* start, void* stop) {
  return api_call(__func__, [&](Runtime& runtime) {
    const auto time_of = [&](void* handle) {
      const Event& event = *runtime.events.at(handle);
      if (!stream_of(runtime, event)) fault(Status::kInvalidHandle, "the event was never recorded");
      require_ready(event.stream->has_reached(event.mark));
      return *event.reached_at_ms;
    };
    output(milliseconds) = time_of(stop) - time_of(start);
  });
}

HIPSIM_API Status hipStreamWaitEvent(void* stream, void* event, unsigned /*flags*/) {
  return api_call(__func__, [&](Runtime& runtime) {
    not_capturing(*runtime.stream(stream)).enqueue([awaited = *runtime.events.at(event)] {
      if (awaited.stream) awaited.stream->run_until(awaited.mark);
    });
  });
}

HIPSIM_API Status hipStreamBeginCapture(void* stream, int /*mode*/) {
  return api_call(__func__, [&](Runtime& runtime) {
    if (!stream) fault(Status::kCaptureUnsupported, "the default stream can't capture");
    runtime.stream(stream)->begin_capture();
  });
}

HIPSIM_API Status hipStreamEndCapture(void* stream, void** graph) {
  return api_call(__func__, [&](Runtime& runtime) {
    output(graph) = nullptr;
    const auto queue = runtime.stream(stream);
    *graph = runtime.graphs.add({queue->device(), queue->end_capture()});
  });
}

HIPSIM_API Status hipGraphInstantiate(void** executable, void* graph, void** /*error_node*/, char* /*log*/,
                                      size_t /*log_bytes*/) {
  return api_call(__func__, [&](Runtime& runtime) { instantiate(runtime, executable, graph); });
}

HIPSIM_API Status hipGraphInstantiateWithFlags(void** executable, void* graph, uint64_t /*flags*/) {
  return api_call(__func__, [&](Runtime& runtime) { instantiate(runtime, executable, graph); });
}

HIPSIM_API Status hipGraphLaunch(void* executable, void* stream) {
  return api_call(__func__, [&](Runtime& runtime) {
    const std::shared_ptr<Graph> graph = runtime.executable_graphs.at(executable);
    const auto queue = runtime.stream(stream);
    if (queue->device() != graph->device)
      fault(Status::kInvalidValue, "the graph was captured on another card");
    queue->enqueue([graph] {
      for (const Work& work : graph->work) work();
    });
  });
}

HIPSIM_API Status hipGraphDestroy(void* graph) {
  return api_call(__func__, [&](Runtime& runtime) { runtime.graphs.remove(graph); });
}

HIPSIM_API Status hipGraphExecDestroy(void* executable) {
  return api_call(__func__, [&](Runtime& runtime) { runtime.executable_graphs.remove(executable); });
}

}  // namespace ruddle::hipsim
