// Kernels that ask the card about itself.
#include "backends/gpu/kernels/arguments.h"
#include "backends/gpu/kernels/layouts.h"
#include "backends/gpu/kernels/primitives/primitives.h"

namespace ruddle::gpu {

// One block of 64 threads.
RUDDLE_KERNEL(64, 1) identify(const IdentifyArguments args) {
  const int lanes = __builtin_popcountll(ballot(thread_index() < block_threads()));
  if (thread_index() == 0) *args.identity = {kFamily.id, lanes};
}

// Grid: one block for each kReadProbeBlockBytes.
RUDDLE_KERNEL(kRowThreads, 4) read_probe(const ReadProbeArguments args) {
  const char* start = args.data + static_cast<size_t>(block_x()) * kReadProbeBlockBytes + thread_index() * 16;
  Word4 mixed = 0;
  RUDDLE_UNROLL
  for (int offset = 0; offset < kReadProbeBlockBytes; offset += kRowThreads * 16)
    mixed ^= load_streaming(start + offset);
  // The data is uniform, so this never stores, but the compiler can't know and keeps the loads.
  if ((mixed[0] | mixed[1] | mixed[2] | mixed[3]) != 0) atomic_add(args.differences, 1);
}

}  // namespace ruddle::gpu
