#include "base/shared_library.h"

#include <dlfcn.h>

#include <utility>

namespace ruddle {

SharedLibrary::SharedLibrary(std::string name)
    : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("{}", dlerror());
}

std::optional<std::string> SharedLibrary::name_if_loaded(const char* name) {
  if (dlopen(name, RTLD_NOW | RTLD_NOLOAD) == nullptr) return std::nullopt;
  return name;
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

}  // namespace ruddle
