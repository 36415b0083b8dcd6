#include "base/process.h"

#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <sstream>

#include "base/environment.h"
#include "base/posix/descriptor.h"

namespace ruddle {
namespace {

bool is_executable(const Path& path) {
  std::error_code error;
  return std::filesystem::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0;
}

[[noreturn]] void fail_to_start(const Path& program, int error) {
  fail("can't start {}: {}", program.string(), std::generic_category().message(error));
}

pid_t start(const Path& program, std::vector<std::string> arguments, const Descriptor& output) {
  arguments.insert(arguments.begin(), program.string());
  std::vector<char*> pointers(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.number, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.number, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_to_start(program, error);
  return child;
}

}  // namespace

std::vector<std::string> program_arguments(int count, char** arguments) {
  return {arguments, arguments + count};
}

std::optional<Path> find_program(const Path& name) {
  if (name.has_parent_path()) return is_executable(name) ? std::optional(name) : std::nullopt;
  std::istringstream folders(environment_variable("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (!folder.empty() && is_executable(folder / name)) return folder / name;
  }
  return std::nullopt;
}

ProgramResult run_program(const Path& program, const std::vector<std::string>& arguments) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start(program, errno);
  const Descriptor reading(ends[0]);
  // The writing end closes here, so reading ends when the child's copy does.
  const pid_t child = start(program, arguments, Descriptor(ends[1]));

  std::string output =
      read_to_end([&](std::span<std::byte> into) { return read_some(reading, into, program); });
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return {WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), std::move(output)};
}

}  // namespace ruddle
