// The C runtime's copy of the environment is in the legacy code page, and each runtime in a process has its
// own.
#include "base/environment.h"

#include "base/windows/win32.h"

namespace ruddle {

std::optional<std::string> exact_environment_variable(const char* name) {
  const std::wstring wide_name = to_wide(name);
  if (GetEnvironmentVariableW(wide_name.c_str(), nullptr, 0) == 0) return std::nullopt;
  return to_utf8(wide_result(
      [&](wchar_t* text, DWORD room) { return GetEnvironmentVariableW(wide_name.c_str(), text, room); }));
}

void set_environment_variable(const char* name, const char* value) {
  SetEnvironmentVariableW(to_wide(name).c_str(), to_wide(value).c_str());
}

void unset_environment_variable(const char* name) { SetEnvironmentVariableW(to_wide(name).c_str(), nullptr); }

}  // namespace ruddle
