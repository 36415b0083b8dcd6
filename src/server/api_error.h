#pragma once

#include <fmt/core.h>

#include <exception>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>

#include "base/error.h"

namespace ruddle::server {

// Members keep their order: templates print tools as they came, and schemas order an object's keys.
using Json = nlohmann::ordered_json;

// A request that is refused or has failed. A handler throws it, and the client gets it in its API's shape.
class ApiError : public Error {
 public:
  // `field` is a path such as "messages[2].content", and `code` a name such as "context_length_exceeded".
  ApiError(int status, const std::string& message, std::string field = "", std::string code = "")
      : Error(message), status_(status), field_(std::move(field)), code_(std::move(code)) {}

  int status() const { return status_; }
  const std::string& field() const { return field_; }
  const std::string& code() const { return code_; }

 private:
  int status_;
  std::string field_;
  std::string code_;
};

// A 400, whose message is "FIELD: PROBLEM".
template <class... Args>
[[noreturn]] void reject(const std::string& field, fmt::format_string<Args...> problem, Args&&... args) {
  throw ApiError(400, field + ": " + fmt::format(problem, std::forward<Args>(args)...), field);
}

// Calls code that knows nothing of HTTP, and turns an Error from it into a 400 for this field.
template <class Call>
auto blaming(const std::string& field, const Call& call) {
  try {
    return call();
  } catch (const ApiError&) {
    throw;
  } catch (const Error& error) {
    reject(field, "{}", error.what());
  }
}

// {"error": {"message", "type", "param", "code"}}
Json openai_error(const ApiError& error);

}  // namespace ruddle::server
