#include "runtime/runtime.h"

#include <cstdio>
#include <mutex>

#include "base/environment.h"
#include "runtime/report.h"

namespace ruddle::hipsim {
namespace {

thread_local int current_device = 0;
thread_local Status last_error = Status::kSuccess;

int64_t number_from_environment(const char* variable, int64_t otherwise) {
  const auto text = environment_variable(variable);
  const auto number = text ? parse_integer(*text) : otherwise;
  if (!number) fault(Status::kNotInitialized, "{} is '{}'; give a whole number", variable, *text);
  return *number;
}

// One entry of HIPSIM_FAIL: NAME[@FIRST[+]][=ERROR].
struct PlannedFailure {
  std::string call;
  int64_t first = 1;
  int64_t last = INT64_MAX;
  Status status = Status::kUnknown;
  int64_t seen = 0;
};

PlannedFailure parse_failure(std::string_view entry) {
  const auto number = [&](std::string_view text) {
    const auto value = parse_integer(text);
    if (value.value_or(0) <= 0) {
      fault(Status::kNotInitialized, "HIPSIM_FAIL has '{}'; write calls like hipMalloc@3=2", entry);
    }
    return *value;
  };
  const std::vector<std::string_view> sides = split(entry, '=');
  std::vector<std::string_view> parts = split(sides[0], '@');
  PlannedFailure failure{std::string(parts[0])};
  if (parts[0].ends_with("Malloc") || parts[0] == "hipHostRegister") failure.status = Status::kOutOfMemory;
  if (sides.size() > 1) failure.status = static_cast<Status>(number(sides[1]));
  if (parts.size() > 1) {
    const bool onwards = strip_suffix(parts[1], "+");
    failure.first = number(parts[1]);
    if (!onwards) failure.last = failure.first;
  }
  return failure;
}

// A real runtime gives these in ordinary use, so they aren't printed.
bool is_routine(Status status) {
  return status == Status::kNotReady || status == Status::kNoDevice || status == Status::kOutOfMemory ||
         status == Status::kPeerAccessAlreadyEnabled;
}

class Library {
 public:
  Library() = default;
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() { reset(); }

  Status call(const char* name, const std::function<void(Runtime&)>& body) {
    const std::lock_guard lock(mutex_);
    try {
      if (!runtime_) start();
      if (current_device < std::ssize(runtime_->devices)) ++runtime_->devices[current_device].calls[name];
      const Status planned = planned_status(name);
      if (planned == Status::kSuccess) body(*runtime_);
      return planned;
    } catch (const Fault& error) {
      return note(name, error.status(), error.what());
    } catch (const std::exception& error) {
      return note(name, Status::kUnknown, error.what());
    }
  }

  void reset() noexcept {
    const std::lock_guard lock(mutex_);
    if (runtime_) write_report(*runtime_);
    runtime_.reset();
    message_.clear();
  }

  const char* message() const { return message_.c_str(); }

 private:
  void start() {
    failures_.clear();
    if (const auto list = environment_variable("HIPSIM_FAIL")) {
      for (const std::string_view entry : split(*list, ',')) failures_.push_back(parse_failure(entry));
    }
    runtime_ = std::make_unique<Runtime>();
  }

  Status planned_status(std::string_view name) {
    Status status = Status::kSuccess;
    for (PlannedFailure& failure : failures_) {
      if (failure.call != name) continue;
      ++failure.seen;
      if (failure.seen >= failure.first && failure.seen <= failure.last) status = failure.status;
    }
    return status;
  }

  // A lost card's later errors come without text, which leaves the first message standing.
  Status note(const char* name, Status status, const char* text) {
    if (*text == '\0') return status;
    message_ = text;
    if (!is_routine(status)) std::fprintf(stderr, "hipsim: %s: %s\n", name, text);
    return status;
  }

  std::mutex mutex_;
  std::unique_ptr<Runtime> runtime_;
  std::vector<PlannedFailure> failures_;
  std::string message_;
};

Library library;

}  // namespace

Runtime::Runtime()
    : report_path(environment_variable("HIPSIM_REPORT").value_or("")),
      seed(number_from_environment("HIPSIM_SEED", 1)),
      branch_limit(number_from_environment("HIPSIM_BRANCH_LIMIT", 20'000'000)),
      version(number_from_environment("HIPSIM_VERSION", 60342134)) {
  for (const Card& card : visible_cards())
    devices.push_back({card, std::make_shared<Stream>(devices.size())});
}

Device& Runtime::device(int index) {
  if (devices.empty()) fault(Status::kNoDevice, "no card is visible");
  if (index < 0 || index >= std::ssize(devices)) fault(Status::kInvalidDevice, "there is no card {}", index);
  return devices[index];
}

int Runtime::usable_device() {
  if (const Status lost = device(current_device).lost; lost != Status::kSuccess) throw Fault(lost, "");
  return current_device;
}

void Runtime::select_device(int index) {
  device(index);
  current_device = index;
}

std::shared_ptr<Stream> Runtime::stream(void* handle) {
  std::shared_ptr<Stream> found = handle ? streams.at(handle) : device(current_device).null_stream;
  if (const Status lost = devices[found->device()].lost; lost != Status::kSuccess) throw Fault(lost, "");
  return found;
}

void Runtime::enqueue(Stream& stream, Work work) {
  stream.enqueue([&lost = devices[stream.device()].lost, work = std::move(work)] {
    if (lost != Status::kSuccess) throw Fault(lost, "");
    try {
      work();
    } catch (const Fault& error) {
      lost = error.status();
      throw;
    }
  });
}

void Runtime::synchronize(int device_index) {
  if (devices[device_index].lost != Status::kSuccess) return;
  devices[device_index].null_stream->finish();
  for (const auto& [handle, queue] : streams.all()) {
    if (queue->device() == device_index) queue->finish();
  }
}

void Runtime::forbid_during_capture() {
  for (const auto& [handle, queue] : streams.all()) {
    if (!queue->is_capturing()) continue;
    queue->invalidate_capture();
    fault(Status::kCaptureUnsupported, "this call is not allowed while a stream is capturing");
  }
}

Status api_call(const char* name, const std::function<void(Runtime&)>& body) {
  const Status status = library.call(name, body);
  if (status != Status::kSuccess && status != Status::kNotReady) last_error = status;
  return status;
}

HIPSIM_API Status hipGetLastError() { return std::exchange(last_error, Status::kSuccess); }
HIPSIM_API Status hipPeekAtLastError() { return last_error; }

// The simulator's own: the text of the latest error, valid until the next call.
HIPSIM_API const char* hipSimLastMessage() { return library.message(); }

// The simulator's own: writes the report and forgets everything, so the next call reads the environment anew.
HIPSIM_API void hipSimReset() {
  library.reset();
  current_device = 0;
  last_error = Status::kSuccess;
}

}  // namespace ruddle::hipsim
