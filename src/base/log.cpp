#include "base/log.h"

#include <cstdio>
#include <mutex>

namespace ruddle {
namespace {

struct Logger {
  std::mutex mutex;
  LogLevel level = LogLevel::kInfo;
  LogSink sink;
};

Logger& logger() {
  static Logger instance;
  return instance;
}

}  // namespace

void set_log_level(LogLevel level) {
  const std::scoped_lock lock(logger().mutex);
  logger().level = level;
}

void set_log_sink(LogSink sink) {
  const std::scoped_lock lock(logger().mutex);
  logger().sink = std::move(sink);
}

void log_line(LogLevel level, std::string_view line) {
  const std::scoped_lock lock(logger().mutex);
  if (level < logger().level) return;
  if (logger().sink) {
    logger().sink(level, line);
  } else {
    fmt::print(stderr, "{}{}\n", level == LogLevel::kWarning ? "warning: " : "", line);
    std::fflush(stderr);  // Windows buffers it when it is redirected.
  }
}

}  // namespace ruddle
