#include "base/process.h"

#include <mutex>
#include <sstream>

#include "base/environment.h"
#include "base/windows/win32.h"

// After windows.h.
#include <shellapi.h>

namespace ruddle {
namespace {

// Only .exe files count: a batch file would be run by a shell, which reads the arguments in its own way.
std::optional<Path> as_program(Path path) {
  if (_wcsicmp(path.extension().c_str(), L".exe") != 0) path += ".exe";
  std::error_code error;
  return std::filesystem::is_regular_file(path, error) ? std::optional(path) : std::nullopt;
}

// As the C runtime splits a command line: backslashes are special only before a quote.
std::string in_quotes(const std::string& argument) {
  std::string text = "\"";
  size_t backslashes = 0;
  for (const char letter : argument) {
    if (letter == '"') text.append(backslashes + 1, '\\');
    backslashes = letter == '\\' ? backslashes + 1 : 0;
    text += letter;
  }
  return text.append(backslashes, '\\') + '"';
}

[[noreturn]] void fail_to_start(const Path& program) {
  const std::string reason = last_system_error();
  fail("can't start {}: {}", program.string(), reason);
}

// Returns the process, and sets `output` to the reading end of its pipe.
Handle start(const Path& program, std::wstring line, HANDLE& output) {
  // A child inherits every handle that can be, and one that held another's pipe would keep that open.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  SECURITY_ATTRIBUTES inherited = {.nLength = sizeof inherited, .bInheritHandle = TRUE};
  const Handle input(
      CreateFileW(L"NUL", GENERIC_READ, FILE_SHARE_READ, &inherited, OPEN_EXISTING, 0, nullptr));
  Handle writing(nullptr);
  if (!CreatePipe(&output, &writing.value, &inherited, 0)) fail_to_start(program);
  SetHandleInformation(output, HANDLE_FLAG_INHERIT, 0);
  STARTUPINFOW startup = {.cb = sizeof startup,
                          .dwFlags = STARTF_USESTDHANDLES,
                          .hStdInput = input.value,
                          .hStdOutput = writing.value,
                          .hStdError = writing.value};
  PROCESS_INFORMATION child = {};
  if (!CreateProcessW(program.c_str(), line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &startup,
                      &child))
    fail_to_start(program);
  CloseHandle(child.hThread);
  return Handle(child.hProcess);
}

}  // namespace

std::vector<std::string> program_arguments(int /*count*/, char** /*in_legacy_code_page*/) {
  int count = 0;
  wchar_t** words = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments(words != nullptr ? count : 0);
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = to_utf8(words[i]);
  LocalFree(static_cast<void*>(words));
  return arguments;
}

std::optional<Path> find_program(const Path& name) {
  if (name.has_parent_path()) return as_program(name);
  std::istringstream folders(environment_variable("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ';');) {
    if (folder.empty()) continue;
    if (auto program = as_program(folder / name)) return program;
  }
  return std::nullopt;
}

ProgramResult run_program(const Path& program, const std::vector<std::string>& arguments) {
  std::string line = in_quotes(program.string());
  for (const std::string& argument : arguments) line += " " + in_quotes(argument);
  Handle reading(nullptr);
  const Handle child = start(program, to_wide(line), reading.value);
  std::string output =
      read_to_end([&](std::span<std::byte> into) { return read_some(reading, into, program); });
  DWORD status = 1;
  WaitForSingleObject(child.value, INFINITE);
  GetExitCodeProcess(child.value, &status);
  return {static_cast<int>(status), std::move(output)};
}

}  // namespace ruddle
