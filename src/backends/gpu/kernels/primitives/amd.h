// The primitives on AMD GPUs. primitives.h documents them.
#pragma once

#include "backends/gpu/kernels/primitives/vectors.h"

// Launched with at most `threads` threads; `blocks` of them should fit on a compute unit. An RDNA
// workgroup processor and a GCN compute unit both have four SIMDs.
#define RUDDLE_KERNEL(threads, blocks)                 \
  extern "C" __attribute__((                           \
      global, amdgpu_flat_work_group_size(1, threads), \
      amdgpu_waves_per_eu(::ruddle::ceil_div((threads) * (blocks), 4 * ::ruddle::gpu::kWaveSize)))) void

#define RUDDLE_INDEXED

// Vendors' compilers, which `ruddle build-kernels` uses, may be as old as clang 15. Each test of the compiler
// in this file gives those an equivalent.
#if __clang_major__ >= 20
// Fencing only shared memory lets loads from global memory stay in flight across a barrier.
#define RUDDLE_FENCE_SHARED(order) __builtin_amdgcn_fence(order, "workgroup", "local")
#else
#define RUDDLE_FENCE_SHARED(order) __builtin_amdgcn_fence(order, "workgroup")
#endif

namespace ruddle::gpu {

RUDDLE_INLINE int thread_index() { return __builtin_amdgcn_workitem_id_x(); }
RUDDLE_INLINE int block_threads() { return __builtin_amdgcn_workgroup_size_x(); }
RUDDLE_INLINE int block_x() { return __builtin_amdgcn_workgroup_id_x(); }
RUDDLE_INLINE int block_y() { return __builtin_amdgcn_workgroup_id_y(); }
RUDDLE_INLINE int block_z() { return __builtin_amdgcn_workgroup_id_z(); }
RUDDLE_INLINE int wave_index() { return __builtin_amdgcn_readfirstlane(thread_index() / kWaveSize); }

RUDDLE_INLINE void sync_block() {
  RUDDLE_FENCE_SHARED(__ATOMIC_RELEASE);
  __builtin_amdgcn_s_barrier();
  RUDDLE_FENCE_SHARED(__ATOMIC_ACQUIRE);
}

RUDDLE_INLINE void sync_wave() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

RUDDLE_INLINE void release_to_device() { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent"); }
RUDDLE_INLINE void acquire_from_device() { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent"); }
RUDDLE_INLINE void limit_reordering() { __builtin_amdgcn_sched_barrier(0); }

RUDDLE_INLINE Word shuffle(Word value, int lane) { return __builtin_amdgcn_ds_bpermute(lane * 4, value); }

RUDDLE_INLINE Word uniform(Word value) { return __builtin_amdgcn_readfirstlane(value); }

RUDDLE_INLINE Word keep_in_loop(Word value) {
  constexpr int kSameOrder = 0xE4;
  return __builtin_amdgcn_update_dpp(0U, value, kSameOrder, 0xF, 0xF, true);
}

template <int mask>
RUDDLE_INLINE Word shuffle_xor(Word value) {
  if constexpr (mask <= 2) {
    constexpr int kQuadOrder = mask == 1 ? 0xB1 : 0x4E;
    return __builtin_amdgcn_update_dpp(0U, value, kQuadOrder, 0xF, 0xF, true);
  } else if constexpr (mask < 32) {
    return __builtin_amdgcn_ds_swizzle(value, mask << 10 | 31);
  } else {
    return shuffle(value, (thread_index() % kWaveSize) ^ mask);
  }
}

template <int wave_size = kWaveSize>
RUDDLE_INLINE uint64_t ballot(bool vote) {
#if __clang_major__ >= 16
  if constexpr (wave_size == 64) {
    return __builtin_amdgcn_ballot_w64(vote);
  } else {
    return __builtin_amdgcn_ballot_w32(vote);
  }
#else
  constexpr int kNotEqual = 33;
  return __builtin_amdgcn_uicmp(vote, 0, kNotEqual);
#endif
}

RUDDLE_INLINE int dot4(Word a, Word b, int sum) {
  if constexpr (kFamily.matrix_unit == MatrixUnit::kWmmaRdna3 ||
                kFamily.matrix_unit == MatrixUnit::kWmmaRdna4) {
    return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
  } else if constexpr (kFamily.has_dot_products) {
    return __builtin_amdgcn_sdot4(a, b, sum, false);
  } else {
    RUDDLE_UNROLL
    for (int shift = 0; shift < 32; shift += 8) {
      sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
    }
    return sum;
  }
}

// Saturating rules out the short form, which adds in place and so needs a copy of `start` first.
RUDDLE_INLINE int first_dot4(Word a, Word b, int start) {
  if constexpr (kFamily.matrix_unit == MatrixUnit::kPortable && kFamily.has_dot_products) {
    return __builtin_amdgcn_sdot4(a, b, start, true);
  } else {
    return dot4(a, b, start);
  }
}

RUDDLE_INLINE Word mask_and_set(Word value, Word mask, Word bits) { return (value & mask) | bits; }

RUDDLE_INLINE float dot2(Half2 a, Half2 b, float sum) {
  if constexpr (kFamily.has_dot_products) {
    return __builtin_amdgcn_fdot2(a, b, sum, false);
  } else {
    return __builtin_fmaf(a[1], b[1], __builtin_fmaf(a[0], b[0], sum));
  }
}

template <int b0, int b1, int b2, int b3>
RUDDLE_INLINE Word pick_bytes(Word low, Word high) {
  return __builtin_amdgcn_perm(high, low, b0 | b1 << 8 | b2 << 16 | b3 << 24);
}

RUDDLE_INLINE Word2 look_up_nibbles(Word low, Word high, Word nibbles) {
  constexpr Word kLowNibbles = 0x0F0F0F0F;
  return {__builtin_amdgcn_perm(high, low, nibbles & kLowNibbles),
          __builtin_amdgcn_perm(high, low, nibbles >> 4 & kLowNibbles)};
}

RUDDLE_INLINE constexpr Word looked_up_byte(Word nibble) { return nibble % 2 * 4 + nibble / 2; }

#if __has_builtin(__builtin_amdgcn_exp2f)
RUDDLE_INLINE float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
RUDDLE_INLINE float log2(float x) { return __builtin_amdgcn_logf(x); }
#else
RUDDLE_INLINE float exp2(float x) { return __builtin_exp2f(x); }
RUDDLE_INLINE float log2(float x) { return __builtin_log2f(x); }
#endif
RUDDLE_INLINE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
RUDDLE_INLINE float reciprocal_sqrt(float x) { return __builtin_amdgcn_rsqf(x); }

RUDDLE_INLINE Word4 load_streaming(const void* address) {
  return __builtin_nontemporal_load(static_cast<const Word4*>(address));
}

// There is no copy engine to rely on, so the pieces wait in registers.
inline constexpr bool kHasAsyncCopy = false;
void start_async_copy(void* shared, const void* global);
void wait_for_async_copies();

}  // namespace ruddle::gpu
