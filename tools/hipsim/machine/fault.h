#pragma once

#include <string>
#include <utility>

#include "base/error.h"

namespace ruddle::hipsim {

// hipError_t
enum class Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kInvalidConfiguration = 9,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kNoBinaryForGpu = 209,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kLaunchTimeOut = 702,
  kPeerAccessAlreadyEnabled = 704,
  kHostMemoryAlreadyRegistered = 712,
  kHostMemoryNotRegistered = 713,
  kLaunchFailure = 719,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kUnknown = 999,
};

// A failure with the HIP error that reports it.
class Fault : public Error {
 public:
  Fault(Status status, const std::string& message) : Error(message), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fault(Status status, fmt::format_string<Args...> format,
                                                  Args&&... args) {
  throw Fault(status, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace ruddle::hipsim
