#include "machine/launch.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

constexpr uint64_t kPacketBytes = 64;

uint64_t product(const uint32_t (&sizes)[3]) { return uint64_t{sizes[0]} * sizes[1] * sizes[2]; }

uint64_t lds_bytes(const Launch& launch) {
  return uint64_t{launch.kernel->info().descriptor.lds_bytes} + launch.dynamic_lds_bytes;
}

uint64_t hidden_argument(const Launch& launch, const std::string& kind) {
  if (kind.starts_with("hidden_block_count_")) return launch.grid[kind.back() - 'x'];
  if (kind.starts_with("hidden_group_size_")) return launch.block[kind.back() - 'x'];
  if (kind == "hidden_dynamic_lds_size") return launch.dynamic_lds_bytes;
  if (kind == "hidden_grid_dims") return 3;
  return 0;  // remainders, global offsets, and services that the simulator lacks
}

// The dispatch packet (hsa_kernel_dispatch_packet_t), followed by the arguments.
std::vector<uint8_t> packet_and_arguments(const Launch& launch) {
  const KernelInfo& info = launch.kernel->info();
  // The compiler widens scalar loads, and counts on the segment being padded for that.
  std::vector<uint8_t> bytes(kPacketBytes + (info.argument_bytes / 64 + 1) * 64, kPoisonByte);
  const auto put = [&](uint64_t offset, uint64_t value, uint32_t size) {
    std::memcpy(&bytes[offset], &value, std::min<size_t>(size, sizeof(value)));
  };
  put(2, 3, 2);
  put(10, 0, 2);
  for (int axis = 0; axis < 3; ++axis) {
    put(4 + 2 * axis, launch.block[axis], 2);
    put(12 + 4 * axis, uint64_t{launch.grid[axis]} * launch.block[axis], 4);
  }
  put(24, info.descriptor.scratch_bytes, 4);
  put(28, lds_bytes(launch), 4);
  std::copy(launch.arguments.begin(), launch.arguments.end(), bytes.begin() + kPacketBytes);
  for (const KernelArgument& argument : info.arguments) {
    if (!argument.is_hidden()) continue;
    put(kPacketBytes + argument.offset, hidden_argument(launch, argument.kind), argument.size);
  }
  return bytes;
}

// Waves are large and launches run one at a time, so all of them use the same ones.
Wave* shared_waves() {
  static Wave* const kWaves = new Wave[kMaxThreadsPerBlock / kRowLanes];
  return kWaves;
}

class Dispatch {
 public:
  Dispatch(const Launch& launch, AddressSpace& memory, const LaunchSettings& settings)
      : launch_(launch),
        settings_(settings),
        kernel_(*launch.kernel),
        memory_(memory),
        global_(memory, settings.device, kernel_.target(), kernel_.may_use_atomics()),
        lds_(lds_bytes(launch)),
        random_(settings.seed),
        lanes_(kernel_.info().descriptor.wave_size()),
        wave_order_((product(launch.block) + lanes_ - 1) / lanes_),
        waves_(shared_waves()),
        entry_(kernel_.entry()) {
    std::iota(wave_order_.begin(), wave_order_.end(), 0);
    for (uint32_t thread = 0; thread < wave_order_.size() * lanes_; ++thread) {
      const uint32_t row = thread / launch.block[0];
      thread_ids_.push_back(thread % launch.block[0] | row % launch.block[1] << 10 |
                            row / launch.block[1] << 20);
    }
    const std::vector<uint8_t> bytes = packet_and_arguments(launch);
    packet_ = &memory.allocate(MemoryKind::kArguments, settings.device, bytes.size());
    packet_->write(0, bytes.data(), bytes.size());
  }
  ~Dispatch() { memory_.release(packet_->address()); }
  Dispatch(const Dispatch&) = delete;
  Dispatch& operator=(const Dispatch&) = delete;

  void run() {
    std::vector<uint64_t> blocks(product(launch_.grid));
    std::iota(blocks.begin(), blocks.end(), 0);
    std::shuffle(blocks.begin(), blocks.end(), random_);
    for (const uint64_t index : blocks) {
      block_[0] = index % launch_.grid[0];
      block_[1] = index / launch_.grid[0] % launch_.grid[1];
      block_[2] = index / launch_.grid[0] / launch_.grid[1];
      run_block();
    }
    ++kernel_.launches;
    kernel_.waves += blocks.size() * wave_order_.size();
    kernel_.traffic.distinct_bytes_read += global_.distinct_bytes_read();
  }

 private:
  // Each wave runs up to its next barrier in turn. As on the hardware, a barrier ignores ended waves.
  void run_block() {
    global_.begin_block(block_);
    lds_.begin_block();
    for (bool first_round = true, waiting = true; waiting; first_round = false) {
      waiting = false;
      std::shuffle(wave_order_.begin(), wave_order_.end(), random_);
      for (const int index : wave_order_) {
        if (first_round) start_wave(index);
        if (waves_[index].state == WaveState::kEnded) continue;
        run_wave(index);
        lds_.end_wave_turn();
        waiting |= waves_[index].state == WaveState::kAtBarrier;
      }
      lds_.pass_barrier();
      for (const int index : wave_order_) global_.pass_barrier(waves_[index].stores);
    }
  }

  void run_wave(int index) {
    Wave& wave = waves_[index];
    wave.state = WaveState::kRunning;
    Step* step = nullptr;
    try {
      do {
        step = wave.next++;
        ++step->executions;
        step->operation->run(wave);
      } while (wave.state == WaveState::kRunning);
    } catch (const Fault& error) {
      fault(error.status(), "kernel {} on {}, instruction {}, block ({}, {}, {}), wave {}{}: {}",
            kernel_.info().name, kernel_.target().name, kernel_.describe(*step), block_[0], block_[1],
            block_[2], index, wave.current_lane < 0 ? "" : fmt::format(", lane {}", wave.current_lane),
            error.what());
    }
  }

  void start_wave(int index) {
    Wave& wave = waves_[index];
    wave.next = entry_;
    wave.state = WaveState::kRunning;
    wave.lanes = lanes_;
    wave.current_lane = -1;
    wave.loads_in_flight = 0;
    wave.signalled_barrier = false;
    wave.stores = {};
    wave.count_bank_conflicts = settings_.count_bank_conflicts;
    wave.corrupts_stores = settings_.computes_wrongly;
    wave.branches_left = settings_.branch_limit;
    wave.scratch_bytes_per_lane = kernel_.info().descriptor.scratch_bytes;
    wave.scratch.assign(size_t{wave.scratch_bytes_per_lane} * lanes_, kPoisonByte);
    wave.kernel = &kernel_;
    wave.global = &global_;
    wave.lds = &lds_;
    wave.traffic = &kernel_.traffic;
    set_scalar_registers(wave, index);
    set_vector_registers(wave, index);
  }

  // LLVM's AMDGPUUsage, "Initial Kernel Execution State".
  void set_scalar_registers(Wave& wave, int index) const {
    const KernelDescriptor& descriptor = kernel_.info().descriptor;
    std::memset(wave.scalars, kPoisonByte, sizeof(wave.scalars));
    wave.scalars[kScc] = 0;
    const uint64_t threads = std::min<uint64_t>(product(launch_.block) - index * lanes_, lanes_);
    wave.set_scalar(kExec, ~uint64_t{0} >> (kMaxLanes - threads));

    // The scratch descriptor, packet, queue, arguments, dispatch id, flat scratch and scratch size.
    const std::pair<int, uint64_t> user_registers[] = {
        {4, 0}, {2, packet_->address()},      {2, 0}, {2, packet_->address() + kPacketBytes}, {2, 0},
        {2, 0}, {1, descriptor.scratch_bytes}};
    int reg = 0;
    for (int bit = 0; const auto& [words, value] : user_registers) {
      if (!(descriptor.properties >> bit++ & 1)) continue;
      std::memcpy(&wave.scalars[reg], &value, std::min(words, 2) * sizeof(uint32_t));
      if (words == 4) wave.scalars[reg + 2] = kScratchDescriptorMark;
      reg += words;
    }
    std::memcpy(&wave.scalars[reg],
                packet_->bytes() + kPacketBytes + (descriptor.preloaded_arguments >> 7) * 4,
                (descriptor.preloaded_arguments & 0x7f) * sizeof(uint32_t));

    if (kernel_.target().generation == Generation::kGfx12) {
      wave.scalars[kFirstTtmp + 9] = block_[0];
      wave.scalars[kFirstTtmp + 7] = block_[1] | block_[2] << 16;
      wave.scalars[kFirstTtmp + 8] = index << 25;
      return;
    }
    reg = descriptor.resources2 >> 1 & 0x1f;
    for (int axis = 0; axis < 3; ++axis) {
      if (descriptor.resources2 >> (7 + axis) & 1) wave.scalars[reg++] = block_[axis];
    }
    if (descriptor.resources2 & 1) wave.scalars[reg] = 0;  // the wave's offset in scratch
  }

  void set_vector_registers(Wave& wave, int index) const {
    const KernelInfo& info = kernel_.info();
    const int axes = (info.descriptor.resources2 >> 11 & 3) + 1;
    constexpr size_t kRowBytes = kRowLanes * sizeof(uint32_t);
    for (int half = 0; half < wave.halves(); ++half) {
      std::memset(wave.row(half, 0), kPoisonByte, std::min(info.vgprs, kFirstAgpr) * kRowBytes);
      std::memset(wave.row(half, kFirstAgpr), kPoisonByte, info.agprs * kRowBytes);
      const uint32_t* ids = &thread_ids_[index * lanes_ + half * kRowLanes];
      const bool packed = kernel_.target().packs_thread_ids();
      const uint32_t mask = (1U << (packed ? 10 * axes : 10)) - 1;
      for (int reg = 0; reg < (packed ? 1 : axes); ++reg) {
        for (int lane = 0; lane < kRowLanes; ++lane)
          wave.row(half, reg)[lane] = ids[lane] >> (10 * reg) & mask;
      }
    }
  }

  const Launch& launch_;
  const LaunchSettings& settings_;
  Kernel& kernel_;
  AddressSpace& memory_;
  GlobalAccess global_;
  Lds lds_;
  std::minstd_rand random_;
  int lanes_;
  std::vector<int> wave_order_;
  Wave* waves_;
  Step* entry_;
  std::vector<uint32_t> thread_ids_;  // x, y and z in 10 bits each
  Allocation* packet_;
  uint32_t block_[3] = {};
};

}  // namespace

void check_limits(const Launch& launch) {
  const KernelInfo& info = launch.kernel->info();
  const auto refuse = [&](const std::string& problem) {
    fault(Status::kInvalidConfiguration, "kernel {}, grid ({}, {}, {}), block ({}, {}, {}): {}", info.name,
          launch.grid[0], launch.grid[1], launch.grid[2], launch.block[0], launch.block[1], launch.block[2],
          problem);
  };
  for (int axis = 0; axis < 3; ++axis) {
    if (launch.grid[axis] == 0 || launch.block[axis] == 0) refuse("a size is zero");
    if (uint64_t{launch.grid[axis]} * launch.block[axis] > UINT32_MAX)
      refuse("an axis has 2^32 threads or more");
    if (axis > 0 && launch.grid[axis] > kMaxGridHeight)
      refuse(fmt::format("y and z are limited to {}", kMaxGridHeight));
  }
  const uint32_t max_threads = std::min(info.max_threads, kMaxThreadsPerBlock);
  if (product(launch.block) > max_threads)
    refuse(fmt::format("the kernel allows {} threads a block", max_threads));
  if (lds_bytes(launch) > kMaxLdsBytes) {
    refuse(fmt::format("{} bytes of LDS exceed the limit of {}", lds_bytes(launch), kMaxLdsBytes));
  }
}

void run_launch(const Launch& launch, AddressSpace& memory, const LaunchSettings& settings) {
  Dispatch(launch, memory, settings).run();
}

}  // namespace ruddle::hipsim
