#pragma once

#include <string>

#include "base/error.h"

namespace ruddle {

// A library opened at run time. It is never closed: GPU runtimes leave threads and exit handlers behind.
class SharedLibrary {
 public:
  // `name` is a path, or a file name for the system to search for. Fails with the system's reason.
  explicit SharedLibrary(std::string name);

  const std::string& name() const { return name_; }
  // Null if the library has no such symbol.
  void* find(const char* symbol) const;

  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(find(symbol));
    if (function == nullptr) fail("{} is too old or damaged: it lacks {}", name_, symbol);
  }

 private:
  std::string name_;
  void* handle_;
};

}  // namespace ruddle
