#pragma once

#include "backends/cpu/kernels.h"
#include "ops/backend.h"

namespace ruddle::cpu {

// A layer's pages, as the kernels need to know them.
PageFormat page_format(const CacheLayer& layer, PagePoolKind pool);

}  // namespace ruddle::cpu
