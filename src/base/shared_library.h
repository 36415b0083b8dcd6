#pragma once

#include <optional>
#include <string>

#include "base/error.h"

namespace ruddle {

// A library opened at run time. It is never closed: GPU runtimes leave threads and exit handlers behind.
class SharedLibrary {
 public:
  // `name` is a path, or a file name for the system to search for, on Windows only in System32.
  // Fails with the system's reason.
  explicit SharedLibrary(std::string name);

  // What opens the library of this file name that the process has already, if it has one.
  static std::optional<std::string> name_if_loaded(const char* name);

  const std::string& name() const { return name_; }
  // Null if the library has no such symbol.
  void* find(const char* symbol) const;

  template <class Function>
  Function* function(const char* symbol) const {
    void* const address = find(symbol);
    if (address == nullptr) fail("{} is too old or damaged: it lacks {}", name_, symbol);
    return reinterpret_cast<Function*>(address);
  }
  template <class Function>
  void bind(Function*& pointer, const char* symbol) const {
    pointer = function<Function>(symbol);
  }

 private:
  std::string name_;
  void* handle_;
};

// Declares a member `name`, which points to the library's function of that name after the prefix.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define RUDDLE_IMPORT(library, prefix, name) \
  decltype(::prefix##name)* name = (library).function<decltype(::prefix##name)>(#prefix #name)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace ruddle
