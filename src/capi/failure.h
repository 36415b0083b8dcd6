// How failures cross the C API.
#pragma once

#include <string>

#include "base/error.h"
#include "ruddle/ruddle.h"

namespace ruddle::capi {

class Failure : public Error {
 public:
  Failure(ruddle_status status, const std::string& message) : Error(message), status_(status) {}

  ruddle_status status() const { return status_; }

 private:
  ruddle_status status_;
};

inline Failure model_closed() { return {RUDDLE_ERROR_CLOSED, "the model has been closed"}; }

}  // namespace ruddle::capi
