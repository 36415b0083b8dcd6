// The Linux half of the bridge. Preloaded into Wine, it tells the Windows half where to ask for hipsim's
// functions.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <string>

namespace {

void* find_function(const char* name) {
  static void* const kLibrary = dlopen(HIPSIM_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  return kLibrary == nullptr ? nullptr : dlsym(kLibrary, name);
}

[[gnu::constructor]] void publish() {
  setenv("HIPSIM_BRIDGE", std::to_string(reinterpret_cast<uintptr_t>(&find_function)).c_str(), 1);
}

}  // namespace
