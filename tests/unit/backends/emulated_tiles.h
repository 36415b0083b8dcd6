// AMX's instructions in software, after the pseudocode in Intel's manual. What would fault there throws here.
// Included ahead of the kernel, this takes over its intrinsics.
#pragma once

#include <immintrin.h>
#include <stddef.h>

namespace ruddle::emulated_tiles {

// Each thread has its own tiles.
void load_config(const void* config);
void release();
void zero(int tile);
void load(int tile, const void* base, size_t stride);
void store(int tile, void* base, size_t stride);
void add_signed_by_unsigned(int sums, int left, int right);

bool is_configured();

}  // namespace ruddle::emulated_tiles

// NOLINTBEGIN(clang-diagnostic-reserved-macro-identifier)
#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbsud
#define _tile_loadconfig ruddle::emulated_tiles::load_config
#define _tile_release ruddle::emulated_tiles::release
#define _tile_zero ruddle::emulated_tiles::zero
#define _tile_loadd ruddle::emulated_tiles::load
#define _tile_stored ruddle::emulated_tiles::store
#define _tile_dpbsud ruddle::emulated_tiles::add_signed_by_unsigned
// NOLINTEND(clang-diagnostic-reserved-macro-identifier)
