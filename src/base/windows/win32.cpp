#include "base/windows/win32.h"

#include <algorithm>
#include <array>

namespace ruddle {
namespace {

[[noreturn]] void fail_to_read(const Path& path) {
  const DWORD code = GetLastError();
  const char* remedy = code == ERROR_ACCESS_DENIED       ? "check its permissions, and that it is a file"
                       : code == ERROR_SHARING_VIOLATION ? "close the program that has it open"
                                                         : "check the path";
  fail("can't read {}: {}; {}", path.string(), system_error_text(code), remedy);
}

}  // namespace

std::wstring to_wide(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), text.size(), wide.data(), wide.size()));
  return wide;
}

std::string to_utf8(std::wstring_view text) {
  std::string narrow(3 * text.size(), '\0');
  narrow.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), text.size(), narrow.data(), narrow.size(),
                                    nullptr, nullptr));
  return narrow;
}

std::string system_error_text(DWORD code, HMODULE module) {
  std::array<wchar_t, 512> buffer{};
  const DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                      FORMAT_MESSAGE_MAX_WIDTH_MASK | (module != nullptr ? FORMAT_MESSAGE_FROM_HMODULE : 0);
  std::string text =
      to_utf8({buffer.data(), FormatMessageW(flags, module, code, 0, buffer.data(), buffer.size(), nullptr)});
  text.erase(text.find_last_not_of(" .\r\n") + 1);
  return text.empty() ? fmt::format("Windows error {}", code) : text;
}

HANDLE open_file(const Path& path, DWORD access, DWORD disposition, DWORD flags) {
  HANDLE file = CreateFileW(path.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                            nullptr, disposition, flags, nullptr);
  return file == INVALID_HANDLE_VALUE ? nullptr : file;
}

Handle open_to_read(const Path& path) {
  HANDLE file = open_file(path, GENERIC_READ, OPEN_EXISTING);
  if (file == nullptr) fail_to_read(path);
  return Handle(file);
}

size_t read_some(const Handle& file, std::span<std::byte> into, const Path& path) {
  DWORD count = 0;
  if (!ReadFile(file.value, into.data(), std::min<size_t>(into.size(), 1 << 26), &count, nullptr) &&
      GetLastError() != ERROR_BROKEN_PIPE)
    fail_to_read(path);
  return count;
}

}  // namespace ruddle
