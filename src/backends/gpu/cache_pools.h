// A layer's cache on the card: how its pools are laid out, and which bytes make up a page.
#pragma once

#include <string>

#include "backends/gpu/kernels/arguments.h"
#include "backends/gpu/kernels/targets.h"
#include "ops/program.h"

namespace ruddle::gpu {

// Everything but the pools' addresses. Fails for a head that the kernels don't have.
CachedHeads describe_cache(const CacheLayer& layer, const Family& family, bool has_exact_pages);

// Of one layer; 0 if it has no such pool.
size_t page_bytes(const CachedHeads& cache, int pool);

// Cards with the same name here give a page's bytes the same meaning.
std::string page_layout_name(const Family& family);

}  // namespace ruddle::gpu
