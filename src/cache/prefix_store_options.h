#pragma once

#include <cstdint>

#include "base/file.h"
#include "base/units.h"

namespace ruddle {

// Where prefixes are saved, so that they outlive the process.
struct PrefixStoreOptions {
  Path folder;                    // Made if it is missing.
  uint64_t max_bytes = 8 * kGiB;  // Beyond this, the files that were used longest ago are deleted.
};

}  // namespace ruddle
