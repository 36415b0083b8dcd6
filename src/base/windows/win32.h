// Handles, errors and UTF-16, for the other files of this folder.
#pragma once

#include <windows.h>

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/file.h"

namespace ruddle {

struct Handle {
  explicit Handle(HANDLE opened) : value(opened == INVALID_HANDLE_VALUE ? nullptr : opened) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (value != nullptr) CloseHandle(value);
  }

  HANDLE value;
};

// What isn't valid becomes U+FFFD.
std::wstring to_wide(std::string_view text);
std::string to_utf8(std::wstring_view text);

// `module` may have messages of its own.
std::string system_error_text(DWORD code, HMODULE module = nullptr);
inline std::string last_system_error() { return system_error_text(GetLastError()); }

// Calls get(buffer, size) until the text fits. Win32 functions return the size that they need if it doesn't.
template <class Get>
std::wstring wide_result(const Get& get) {
  for (std::wstring text(MAX_PATH, L'\0');;) {
    const size_t size = get(text.data(), static_cast<DWORD>(text.size()));
    const bool fits = size < text.size();
    text.resize(fits ? size : size + 1);
    if (fits) return text;
  }
}

// As on Linux, others may read, write, rename and delete the file meanwhile. Null on failure.
HANDLE open_file(const Path& path, DWORD access, DWORD disposition, DWORD flags = 0);
Handle open_to_read(const Path& path);
// Returns 0 at the end of the file.
size_t read_some(const Handle& file, std::span<std::byte> into, const Path& path);

}  // namespace ruddle
