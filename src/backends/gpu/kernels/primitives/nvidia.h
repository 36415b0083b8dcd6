// The primitives on NVIDIA GPUs. primitives.h documents them.
#pragma once

#include "backends/gpu/kernels/primitives/vectors.h"

// Launched with at most `threads` threads; `blocks` of them should fit on a multiprocessor.
#define RUDDLE_KERNEL(threads, blocks) extern "C" __attribute__((global, launch_bounds(threads, blocks))) void

#if __CUDA_ARCH__ >= 700
#define RUDDLE_INDEXED __attribute__((grid_constant))
#else
#define RUDDLE_INDEXED
#endif

namespace ruddle::gpu {

inline constexpr Word kAllLanes = 0xFFFFFFFF;
inline constexpr bool kHasAsyncCopy = kFamily.matrix_unit == MatrixUnit::kMmaSync;

RUDDLE_INLINE int thread_index() { return __nvvm_read_ptx_sreg_tid_x(); }
RUDDLE_INLINE int block_threads() { return __nvvm_read_ptx_sreg_ntid_x(); }
RUDDLE_INLINE int block_x() { return __nvvm_read_ptx_sreg_ctaid_x(); }
RUDDLE_INLINE int block_y() { return __nvvm_read_ptx_sreg_ctaid_y(); }
RUDDLE_INLINE int block_z() { return __nvvm_read_ptx_sreg_ctaid_z(); }
RUDDLE_INLINE int wave_index() { return thread_index() / kWaveSize; }

RUDDLE_INLINE void sync_block() { __syncthreads(); }
RUDDLE_INLINE void sync_wave() { __nvvm_bar_warp_sync(kAllLanes); }
RUDDLE_INLINE void release_to_device() { __nvvm_membar_gl(); }
RUDDLE_INLINE void acquire_from_device() { __nvvm_membar_gl(); }
RUDDLE_INLINE void limit_reordering() {}

RUDDLE_INLINE Word shuffle(Word value, int lane) {
  return __nvvm_shfl_sync_idx_i32(kAllLanes, value, lane, 31);
}

RUDDLE_INLINE Word uniform(Word value) { return shuffle(value, 0); }

RUDDLE_INLINE Word keep_in_loop(Word value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <int mask>
RUDDLE_INLINE Word shuffle_xor(Word value) {
  return __nvvm_shfl_sync_bfly_i32(kAllLanes, value, mask, 31);
}

RUDDLE_INLINE uint64_t ballot(bool vote) { return __nvvm_vote_ballot_sync(kAllLanes, vote); }

RUDDLE_INLINE int dot4(Word a, Word b, int sum) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

RUDDLE_INLINE int first_dot4(Word a, Word b, int start) { return dot4(a, b, start); }

RUDDLE_INLINE Word mask_and_set(Word value, Word mask, Word bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(value) : "r"(mask), "r"(bits));
  return value;
}

RUDDLE_INLINE float dot2(Half2 a, Half2 b, float sum) {
  return __builtin_fmaf(a[1], b[1], __builtin_fmaf(a[0], b[0], sum));
}

template <int b0, int b1, int b2, int b3>
RUDDLE_INLINE Word pick_bytes(Word low, Word high) {
  return __nvvm_prmt(low, high, b0 | b1 << 4 | b2 << 8 | b3 << 12);
}

RUDDLE_INLINE Word2 look_up_nibbles(Word low, Word high, Word nibbles) {
  return {static_cast<Word>(__nvvm_prmt(low, high, nibbles)),
          static_cast<Word>(__nvvm_prmt(low, high, nibbles >> 16))};
}

RUDDLE_INLINE constexpr Word looked_up_byte(Word nibble) { return nibble; }

RUDDLE_INLINE float exp2(float x) { return __nvvm_ex2_approx_ftz_f(x); }
RUDDLE_INLINE float log2(float x) { return __nvvm_lg2_approx_ftz_f(x); }
RUDDLE_INLINE float reciprocal(float x) { return __nvvm_rcp_approx_ftz_f(x); }
RUDDLE_INLINE float reciprocal_sqrt(float x) { return __nvvm_rsqrt_approx_ftz_f(x); }

RUDDLE_INLINE Word4 load_streaming(const void* address) {
  if constexpr (kHasAsyncCopy) {
    Word x, y, z, w;
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                 : "l"(address));
    return {x, y, z, w};
  } else {
    return load<Word4>(address);
  }
}

RUDDLE_INLINE void start_async_copy(void* shared, const void* global) {
  const auto offset =
      static_cast<Word>(reinterpret_cast<uintptr_t>((__attribute__((address_space(3))) void*)shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(offset), "l"(global) : "memory");
}

RUDDLE_INLINE void wait_for_async_copies() { asm volatile("cp.async.wait_all;" : : : "memory"); }

}  // namespace ruddle::gpu
