// Small kernels for testing the simulator. Some are wrong on purpose.

#include "arguments.h"
#include "expressions.h"

#define KERNEL \
  extern "C" __attribute__((amdgpu_kernel, visibility("protected"), amdgpu_flat_work_group_size(1, 256))) void
#define SHARED [[clang::loader_uninitialized]] static __attribute__((address_space(3)))

extern __attribute__((address_space(3))) uint32_t dynamic_lds[];

namespace hipsim_test {
namespace {

#ifdef __GFX9__
constexpr int kLanes = 64;
#else
constexpr int kLanes = 32;
#endif

int thread() { return __builtin_amdgcn_workitem_id_x(); }
int block() { return __builtin_amdgcn_workgroup_id_x(); }
int global_thread() { return block() * __builtin_amdgcn_workgroup_size_x() + thread(); }
const uint32_t* in(const Arguments& arguments) { return static_cast<const uint32_t*>(arguments.input); }
uint32_t* out(const Arguments& arguments) { return static_cast<uint32_t*>(arguments.output); }

// Orders LDS alone.
void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
}

template <class To, class From>
To as(From value) {
  return __builtin_bit_cast(To, value);
}

[[gnu::noinline]] uint32_t triple(uint32_t value) { return value * 3; }

}  // namespace

// With a case for each thread the compiler uses the vector ALU; with one for each block, the scalar ALU.
#define EXPRESSION_KERNEL(name, group, index)                                                   \
  KERNEL name(ExpressionArguments arguments) {                                                  \
    const uint32_t* inputs = arguments.inputs + 3 * (index);                                    \
    group(inputs[0], inputs[1], inputs[2], Results(arguments.results + kMaxResults * (index))); \
  }
#define EXPRESSION_KERNELS(group)                           \
  EXPRESSION_KERNEL(vector_##group, group, global_thread()) \
  EXPRESSION_KERNEL(scalar_##group, group, block())
FOR_EACH_EXPRESSION_GROUP(EXPRESSION_KERNELS)

KERNEL builtins(Arguments arguments) {
  const uint32_t a = in(arguments)[3 * thread()];
  const uint32_t b = in(arguments)[3 * thread() + 1];
  const uint32_t c = in(arguments)[3 * thread() + 2];
  uint32_t* row = out(arguments) + thread() * kBuiltins;
  row[kBytePermute] = __builtin_amdgcn_perm(a, b, c & 0x0f0f0f0f);
#if defined(__GFX11__) || defined(__GFX12__)
  row[kDot4] = __builtin_amdgcn_sudot4(true, a, true, b, c, false);
#else
  row[kDot4] = __builtin_amdgcn_sdot4(a, b, c, false);
#endif
  row[kDot2] = as<uint32_t>(__builtin_amdgcn_fdot2(as_halves(a), as_halves(b), as_float(c), false));
  const float x = __builtin_fabsf(as_float(a));
  row[kExp2] = as<uint32_t>(__builtin_amdgcn_exp2f(-x / 8));
  row[kLog2] = as<uint32_t>(__builtin_amdgcn_logf(x));
  row[kReciprocal] = as<uint32_t>(__builtin_amdgcn_rcpf(x));
  row[kReciprocalRoot] = as<uint32_t>(__builtin_amdgcn_rsqf(x));
}

KERNEL lanes(Arguments arguments) {
  const uint32_t value = in(arguments)[thread()];
  uint32_t* row = out(arguments) + thread() * kLaneMoves;
  row[kQuadSwap] = value + __builtin_amdgcn_update_dpp(0U, value, 0xb1, 15, 15, true);
  row[kRowShift] = __builtin_amdgcn_update_dpp(7U, value, 0x113, 15, 7, false);
  row[kRowRotate] = __builtin_amdgcn_update_dpp(0U, value, 0x125, 15, 15, true);
  row[kRowMirror] = __builtin_amdgcn_update_dpp(0U, value, 0x140, 15, 15, true);
  row[kSwizzleXor] = __builtin_amdgcn_ds_swizzle(value, 21 << 10 | 31);
  row[kPermute] = __builtin_amdgcn_ds_bpermute(thread() * 7 * 4, value);
  row[kFirstLane] = __builtin_amdgcn_readfirstlane(value) - __builtin_amdgcn_readlane(value, 19);
  const uint64_t odd = __builtin_amdgcn_ballot_w64(value & 1);
  row[kRank] = __builtin_amdgcn_mbcnt_hi(odd >> 32, __builtin_amdgcn_mbcnt_lo(odd, 0));
#ifdef __GFX9__
  row[kOtherRow] = __builtin_amdgcn_ds_swizzle(value, 17 << 10 | 31);
#else
  row[kOtherRow] = __builtin_amdgcn_permlanex16(0, value, 0x67452301, 0xefcdab89, false, false);
#endif
}

// Counts a wave's odd inputs. With the option, it keeps only 32 bits of the ballot.
KERNEL count_odd(Arguments arguments) {
  const uint64_t odd = __builtin_amdgcn_ballot_w64(in(arguments)[thread()] & 1);
  out(arguments)[0] = __builtin_popcountll(arguments.option ? static_cast<uint32_t>(odd) : odd);
}

#if defined(__GFX11__) || defined(__GFX12__) || defined(__gfx90a__) || defined(__gfx942__)
// C = A·Bᵀ for 16×16 bytes, as f16 and as int8. Option 1 stores the sums in another family's layout;
// option 2 gives the halves of the wave different operands, which RDNA3 forbids.
KERNEL multiply(Arguments arguments) {
  const int r = thread() % 16;
  const int h = thread() / 16;
#ifdef __GFX11__
  constexpr int kRun = 16;
  const int first = arguments.option == 2 ? h : 0;
#else
  constexpr int kRun = 256 / kLanes;
  const int first = h * kRun;
#endif
  Vector<int8_t, kRun> a;
  Vector<int8_t, kRun> b;
  for (int k = 0; k < kRun; ++k) {
    a[k] = static_cast<const int8_t*>(arguments.input)[r * 16 + (first + k) % 16];
    b[k] = static_cast<const int8_t*>(arguments.input)[256 + r * 16 + first + k];
  }
  const auto half_a = __builtin_convertvector(a, Vector<f16, kRun>);
  const auto half_b = __builtin_convertvector(b, Vector<f16, kRun>);
  constexpr int kSums = 256 / kLanes;
  Vector<float, kSums> real = 1;
  Vector<int, kSums> whole = 1;
  using Words = Vector<int, kRun / 4>;
#if defined(__GFX11__)
  real = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(half_a, half_b, real);
  whole = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, as<Words>(a), true, as<Words>(b), whole, false);
#elif defined(__GFX12__)
  real = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(half_a, half_b, real);
  whole =
      __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, as<Words>(a), true, as<Words>(b), whole, false);
#else
  real = __builtin_amdgcn_mfma_f32_16x16x16f16(half_a, half_b, real, 0, 0, 0);
#ifdef __gfx942__
  whole =
      __builtin_amdgcn_mfma_i32_16x16x32_i8(as<Words>(a)[0] & 0xffffffffL, as<Words>(b)[0], whole, 0, 0, 0);
#else
  whole = __builtin_amdgcn_mfma_i32_16x16x16i8(as<int>(a), as<int>(b), whole, 0, 0, 0);
#endif
#endif
  const bool interleaved = (kRun == 16) != (arguments.option == 1);
  for (int i = 0; i < kSums; ++i) {
    const int row = interleaved ? i * (kLanes / 16) + h : h * kSums + i;
    out(arguments)[row * 16 + r] = static_cast<int>(real[i]);
    out(arguments)[256 + row * 16 + r] = whole[i];
  }
}
#endif

// Reverses each run of `option` words through LDS, with no barrier if that is at most 32.
KERNEL reverse(Arguments arguments) {
  dynamic_lds[thread()] = in(arguments)[thread()];
  if (arguments.option > 32) barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
  out(arguments)[thread()] = dynamic_lds[thread() ^ (arguments.option - 1)];
}

KERNEL reverse_without_barrier(Arguments arguments) {
  dynamic_lds[thread()] = in(arguments)[thread()];
  out(arguments)[thread()] = dynamic_lds[255 - thread()];
}

KERNEL read_fresh_lds(Arguments arguments) { out(arguments)[thread()] = dynamic_lds[thread()]; }

KERNEL histogram(Arguments arguments) {
  SHARED uint32_t counts[16];
  if (thread() < 16) counts[thread()] = 0;
  barrier();
  __scoped_atomic_fetch_add(&counts[in(arguments)[global_thread()] % 16], 1, __ATOMIC_RELAXED,
                            __MEMORY_SCOPE_WRKGRP);
  barrier();
  if (thread() < 16) {
    __scoped_atomic_fetch_add(out(arguments) + thread(), counts[thread()], __ATOMIC_RELAXED,
                              __MEMORY_SCOPE_DEVICE);
  }
}

// Each thread copies 16 bytes, from `option` pieces further on.
KERNEL copy(Arguments arguments) {
  using Piece = Vector<uint32_t, 4>;
  static_cast<Piece*>(arguments.output)[global_thread()] =
      static_cast<const Piece*>(arguments.input)[global_thread() + arguments.option];
}

// Each block writes one byte, at its index divided by `option`.
KERNEL write_byte(Arguments arguments) {
  static_cast<uint8_t*>(arguments.output)[block() / arguments.option] = block();
}

// output: a counter, a sum for each thread, and each block's copy of its inputs. The option is a Handover.
KERNEL sum_by_last_block(Arguments arguments) {
  SHARED uint32_t arrivals;
  const uint32_t threads = __builtin_amdgcn_workgroup_size_x();
  const uint32_t blocks = __builtin_amdgcn_grid_size_x() / threads;
  uint32_t* partial = out(arguments) + 1 + threads;
  partial[global_thread()] = in(arguments)[global_thread()];
  const bool releases =
      arguments.option == kOnlyOneWaveReleases ? thread() == 0 : arguments.option != kNoRelease;
  if (releases) __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  barrier();
  if (thread() == 0)
    arrivals = __scoped_atomic_fetch_add(out(arguments), 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
  barrier();
  if (arrivals != blocks - 1) return;
  if (arguments.option != kNoAcquire) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  uint32_t sum = 0;
  for (uint32_t i = 0; i < blocks; ++i) sum += partial[i * threads + thread()];
  out(arguments)[1 + thread()] = sum;
  if (thread() == 0) out(arguments)[0] = 0;
}

// For a grid of (2, 3, 4) blocks of (5, 6, 7) threads, writes three times each thread's linear index.
KERNEL number_threads(Arguments arguments) {
  const uint32_t group =
      (__builtin_amdgcn_workgroup_id_z() * 3 + __builtin_amdgcn_workgroup_id_y()) * 2 + block();
  const uint32_t plane = group * __builtin_amdgcn_workgroup_size_z() + __builtin_amdgcn_workitem_id_z();
  const uint32_t index =
      (plane * __builtin_amdgcn_workgroup_size_y() + __builtin_amdgcn_workitem_id_y()) * 5 + thread();
  out(arguments)[index] = triple(index);
}

KERNEL wait_for_flag(Arguments arguments) {
  while (__scoped_atomic_load_n(out(arguments), __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE) != 1) {
  }
}

KERNEL unsimulated_instruction(Arguments arguments) {
  out(arguments)[thread()] = __builtin_amdgcn_lerp(in(arguments)[thread()], 1, 2);
}

}  // namespace hipsim_test
