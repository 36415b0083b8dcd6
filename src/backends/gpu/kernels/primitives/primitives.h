// All that kernels know about the hardware, apart from the matrix tile. Each vendor's header provides:
//
//   RUDDLE_KERNEL                 Declares a kernel.
//   RUDDLE_INDEXED                Marks a parameter whose arrays are indexed, so that it isn't copied.
//   thread_index, block_threads, block_x/y/z, wave_index    Blocks have one dimension.
//   sync_block, sync_wave         Barriers that order shared memory only.
//   release_to_device, acquire_from_device                  Fences for global memory.
//   limit_reordering              Stops the scheduler from hoisting loads until registers run out.
//   shuffle, shuffle_xor, ballot  Every lane of the wave must take part.
//   uniform                       Likewise. Tells the compiler that all lanes hold the same value.
//   keep_in_loop                  Likewise. Gives its argument, but nothing made from that leaves the loop.
//   dot4, dot2                    Four signed bytes, or two halves, accumulated in 32 bits.
//   first_dot4                    As dot4, for a starting value that is needed again.
//   mask_and_set                  (value & mask) | bits, in one instruction.
//   pick_bytes<a, b, c, d>        Bytes 0-3 come from `low` and 4-7 from `high`.
//   look_up_nibbles               Eight such bytes, for the nibbles of a word, each below 8. Nibble n's is
//                                 byte looked_up_byte(n) of the result.
//   exp2, log2, reciprocal, reciprocal_sqrt                 Hardware approximations, about 2^-22.
//   load_streaming                16 bytes of constant global memory that won't be read again.
#pragma once

#ifdef __AMDGPU__
#include "backends/gpu/kernels/primitives/amd.h"
#else
#include "backends/gpu/kernels/primitives/nvidia.h"
#endif

// Sized by the launch.
// NOLINTNEXTLINE(bugprone-dynamic-static-initializers): a declaration, with nothing to initialize.
extern "C" __attribute__((shared, aligned(16))) char ruddle_shared_memory[];

namespace ruddle::gpu {

template <class T = char>
RUDDLE_INLINE T* shared_memory() {
  return reinterpret_cast<T*>(ruddle_shared_memory);
}

// The compiler can't tell that an address read from memory is global, and would use slower loads.
RUDDLE_INLINE char* global_pointer(uint64_t address) {
  return (char*)reinterpret_cast<__attribute__((address_space(1))) char*>(address);
}

RUDDLE_INLINE int lane_index() { return thread_index() % kWaveSize; }

template <int mask>
RUDDLE_INLINE float shuffle_xor(float value) {
  return bits_as<float>(shuffle_xor<mask>(bits_as<Word>(value)));
}

// As look_up_nibbles, for any nibbles and sixteen bytes.
RUDDLE_INLINE Word2 look_up_sixteen(const Word (&table)[4], Word nibbles) {
  const Word2 lower = look_up_nibbles(table[0], table[1], nibbles & 0x77777777);
  const Word2 upper = look_up_nibbles(table[2], table[3], nibbles & 0x77777777);
  const Word2 is_upper = look_up_nibbles(0xFF00, 0, nibbles >> 3 & 0x11111111);
  return (upper & is_upper) | (lower & ~is_upper);
}

// Combines the lanes whose indices differ only in the bits from `first` up to, but not including, `end`.
template <int first = 1, int end = kWaveSize, class Combine>
RUDDLE_INLINE float reduce_lanes(float value, Combine combine) {
  if constexpr (first < end) {
    return reduce_lanes<first * 2, end>(combine(value, shuffle_xor<first>(value)), combine);
  } else {
    return value;
  }
}

struct Add {
  RUDDLE_INLINE float operator()(float a, float b) const { return a + b; }
};

struct Max {
  RUDDLE_INLINE float operator()(float a, float b) const { return max(a, b); }
};

// `scratch` is shared memory with a float for each wave, free again on return.
template <int threads, class Combine>
RUDDLE_INLINE float reduce_block(float value, float* scratch, Combine combine) {
  constexpr int kWaves = threads / kWaveSize;
  value = reduce_lanes(value, combine);
  if (lane_index() == 0) scratch[wave_index()] = value;
  sync_block();
  value = reduce_lanes<1, kWaves>(scratch[lane_index() % kWaves], combine);
  sync_block();
  return value;
}

RUDDLE_INLINE Word atomic_add(Word* address, Word value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

// True in the last of `blocks` blocks to call it, which then sees all that the others wrote before they
// did. Nobody waits. Leaves the counter at zero, and overwrites the start of shared memory.
RUDDLE_INLINE bool arrives_last(Word* counter, int blocks) {
  Word* earlier = shared_memory<Word>();
  release_to_device();
  sync_block();
  if (thread_index() == 0) {
    release_to_device();
    *earlier = atomic_add(counter, 1);
    acquire_from_device();
  }
  sync_block();
  if (*earlier != static_cast<Word>(blocks - 1)) return false;
  acquire_from_device();
  if (thread_index() == 0) __atomic_store_n(counter, 0, __ATOMIC_RELAXED);
  return true;
}

// A block's threads, or a wave's, copy up to `bytes` from global to shared memory, with other work between
// start and finish. A sync_block after finish makes the copy visible. The source is runs of `run` bytes,
// `stride` apart.
template <int bytes, int threads, int run = bytes, int stride = run>
class SharedCopy {
 public:
  RUDDLE_INLINE void start(char* shared, const char* global, int count = bytes) {
    destination_ = shared;
    count_ = count;
    for_each_piece([&](int piece, int offset) RUDDLE_INLINE_LAMBDA {
      static_assert(run == stride || run % (16 * threads) == 0);
      const char* source = global + offset + piece * 16 * threads / run * (stride - run);
      if constexpr (kHasAsyncCopy) {
        start_async_copy(shared + offset, source);
      } else {
        pieces_[piece] = load<Word4>(source);
      }
    });
  }

  RUDDLE_INLINE void finish() {
    if constexpr (kHasAsyncCopy) {
      wait_for_async_copies();
    } else {
      for_each_piece([&](int piece, int offset)
                         RUDDLE_INLINE_LAMBDA { store(destination_ + offset, pieces_[piece]); });
    }
  }

 private:
  static constexpr int kPieces = ceil_div(bytes, 16 * threads);

  template <class Visit>
  RUDDLE_INLINE void for_each_piece(Visit visit) const {
    RUDDLE_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      const int offset = (piece * threads + (threads == kWaveSize ? lane_index() : thread_index())) * 16;
      if ((piece + 1) * threads * 16 <= count_) {
        visit(piece, offset);
      } else {
        if (offset < count_) visit(piece, offset);
        break;
      }
    }
  }

  char* destination_;
  int count_;
  Word4 pieces_[kPieces];
};

}  // namespace ruddle::gpu
