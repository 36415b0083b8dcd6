#include "base/isolated_call.h"

#include <sys/wait.h>

#include <array>
#include <cstring>

#include "base/posix/descriptor.h"

namespace ruddle {
namespace {

// The last byte of a whole answer.
constexpr char kReturned = '\1';
constexpr char kThrew = '\2';

// Leaves by _exit, as the exit handlers and buffered output are the parent's.
[[noreturn]] void answer(int pipe, const std::function<std::string()>& work) {
  std::string text;
  try {
    text = work() + kReturned;
  } catch (const std::exception& error) {
    text = std::string(error.what()) + kThrew;
  }
  for (size_t done = 0; done < text.size();) {
    const ssize_t count = write(pipe, text.data() + done, text.size() - done);
    if (count < 0 && errno != EINTR) _exit(1);
    if (count > 0) done += count;
  }
  _exit(0);
}

}  // namespace

std::string call_isolated(const std::function<std::string()>& work) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return work();
  const Descriptor from_child(ends[0]);
  const pid_t child = fork();
  if (child == 0) answer(ends[1], work);
  close(ends[1]);
  if (child < 0) return work();

  std::string text =
      read_to_end([&](std::span<std::byte> into) { return read_some(from_child, into, "a pipe"); });
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (!text.ends_with(kReturned) && !text.ends_with(kThrew)) {
    if (WIFSIGNALED(status)) fail("it crashed ({})", strsignal(WTERMSIG(status)));
    fail("it ended the process with status {}", WEXITSTATUS(status));
  }
  const bool threw = text.ends_with(kThrew);
  text.pop_back();
  if (threw) fail("{}", text);
  return text;
}

}  // namespace ruddle
