#include "base/progress.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/environment.h"
#include "base/log.h"
#include "base/terminal.h"
#include "base/units.h"

namespace ruddle {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval(100);
constexpr std::chrono::seconds kLogInterval(5);
constexpr int kBarCells = 20;

}  // namespace

ProgressBar::ProgressBar(std::string label, uint64_t total_bytes, uint64_t done_before)
    : label_(std::move(label)),
      total_(total_bytes),
      done_before_(done_before),
      done_(done_before),
      on_terminal_(is_terminal(stderr) && environment_variable("TERM") != "dumb") {}

ProgressBar::~ProgressBar() {
  if (shown_ && on_terminal_) std::fputc('\n', stderr);
}

void ProgressBar::advance(uint64_t bytes) {
  done_ += bytes;
  const bool just_finished = shown_ && bytes > 0 && done_ == total_;
  if (just_finished || Clock::now() - last_shown_ >= (on_terminal_ ? kRedrawInterval : kLogInterval)) show();
}

void ProgressBar::show() {
  shown_ = true;
  last_shown_ = Clock::now();
  const double seconds = std::chrono::duration<double>(last_shown_ - start_).count();
  const std::string speed = format_bytes(static_cast<uint64_t>((done_ - done_before_) / seconds));
  std::string figures = format_bytes(done_);
  std::string bar;
  if (total_ > 0) {
    const double share = std::min(1.0, static_cast<double>(done_) / total_);
    figures = fmt::format("{:3}% of {}", static_cast<int>(100 * share), format_bytes(total_));
    bar = fmt::format("[{:<{}}] ", std::string(static_cast<size_t>(share * kBarCells), '='), kBarCells);
  }
  if (on_terminal_) {
    // Wrapping is off while drawing, or a narrow window would get a new line for each redraw.
    fmt::print(stderr, "\r\x1b[?7l{} {}{}, {}/s\x1b[K\x1b[?7h", label_, bar, figures, speed);
  } else {
    log_info("{}: {}, {}/s", label_, figures, speed);
  }
}

}  // namespace ruddle
