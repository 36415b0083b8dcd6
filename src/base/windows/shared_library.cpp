#include "base/shared_library.h"

#include <utility>

#include "base/windows/machine.h"
#include "base/windows/win32.h"

namespace ruddle {

// Neither the library nor those that it needs are looked for in the current folder, the program's or the
// PATH, where a download or an old bundled copy could stand in for the driver's.
SharedLibrary::SharedLibrary(std::string name) : name_(std::move(name)) {
  Path path = name_;
  path = path.has_parent_path() ? Path(wide_result([&](wchar_t* text, DWORD room) {
    return GetFullPathNameW(path.c_str(), room, text, nullptr);
  }))
                                : Path(windows_system_folder()) / path;
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // Or a damaged library would open a dialog.
  handle_ =
      LoadLibraryExW(path.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_SYSTEM32);
  const DWORD code = GetLastError();
  SetThreadErrorMode(mode, nullptr);
  if (handle_ != nullptr) return;
  if (std::error_code error; !std::filesystem::exists(path, error)) fail("{}: there is no such file", name_);
  fail("{}: {}", name_,
       code == ERROR_MOD_NOT_FOUND ? "a library that it needs is missing" : system_error_text(code));
}

std::optional<std::string> SharedLibrary::name_if_loaded(const char* name) {
  HMODULE module = GetModuleHandleW(to_wide(name).c_str());
  if (module == nullptr) return std::nullopt;
  return to_utf8(
      wide_result([&](wchar_t* text, DWORD room) { return GetModuleFileNameW(module, text, room); }));
}

void* SharedLibrary::find(const char* symbol) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
}

}  // namespace ruddle
