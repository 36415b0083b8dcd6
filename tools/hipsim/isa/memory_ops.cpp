// Loads, stores and atomics on global, flat and scratch addresses, and scalar loads.

#include <algorithm>

#include "isa/transfer.h"
#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

enum class Space { kGlobal, kFlat, kScratch, kScratchBuffer };

// Each lane's flat address is base + offset + its register. Scratch is reached through its aperture.
struct Addressing {
  Space space;
  int reg = -1;
  bool reg_is_pair = false;
  Uniform base;
  i64 offset = 0;
  int descriptor = -1;  // of a buffer

  void compute(Wave& wave, u64* addresses) const {
    if (space == Space::kScratch || space == Space::kScratchBuffer) {
      if (descriptor >= 0 && wave.scalars[descriptor + 2] != kScratchDescriptorMark) {
        fault(Status::kLaunchFailure, "buffer instructions are simulated only for scratch");
      }
      // A buffer's scalar offset counts the bytes of the whole wave.
      const u32 start = base.read(wave) / (space == Space::kScratchBuffer ? wave.lanes : 1) + offset;
      for (int lane = 0; lane < wave.lanes; ++lane) {
        addresses[lane] = u64{kPrivateAperture} << 32 | (start + (reg < 0 ? 0 : wave.at(reg, lane)));
      }
      return;
    }
    const u64 start = base.read<u64>(wave) + offset;
    const u32 high_mask = reg_is_pair ? UINT32_MAX : 0;
    for (int half = 0; half < wave.halves(); ++half) {
      const u32* words = wave.row(half, reg);
      for (int lane = 0; lane < kRowLanes; ++lane) {
        addresses[half * kRowLanes + lane] =
            start + (words[lane] | u64{words[kRowLanes + lane] & high_mask} << 32);
      }
    }
  }
};

struct MemoryTransfer {
  Addressing addressing;
  Transfer transfer;
  int data;
  LoadPath path;
};

// The memory behind a flat address in the LDS or scratch aperture, or null for a global address.
template <LdsUse kUse>
u8* local_memory(Wave& wave, int lane, u64 address, u32 bytes, const u8* data = nullptr) {
  const u32 offset = address;
  if (address >> 32 == kSharedAperture) {
    return wave.lds->access<kUse>(offset, bytes, data);
  }
  if (address >> 32 != kPrivateAperture) return nullptr;
  if (u64{offset} + bytes > wave.scratch_bytes_per_lane) {
    fault(Status::kIllegalAddress, "{} bytes at scratch address {} are outside the lane's {} bytes", bytes,
          offset, wave.scratch_bytes_per_lane);
  }
  return &wave.scratch[size_t{wave.scratch_bytes_per_lane} * lane + offset];
}

// Checks are made for whole runs of lanes whose addresses follow on (or, for loads, repeat). If a run
// faults, its lanes are tried one by one, so that the message names the right one.
template <int kBytes, bool kAllowRepeats, class Access>
void for_each_run(Wave& wave, u64 lanes, const u64* addresses, Access access) {
  while (lanes) {
    const int first = std::countr_zero(lanes);
    const int limit = first + std::countr_one(lanes >> first);
    int last = first;
    for (; last + 1 < limit; ++last) {
      const u64 step = addresses[last + 1] - addresses[last];
      if (step != kBytes && !(kAllowRepeats && step == 0)) break;
    }
    try {
      access(first, last);
    } catch (const Fault&) {
      for (wave.current_lane = first; wave.current_lane < last; ++wave.current_lane) {
        access(wave.current_lane, wave.current_lane);
      }
      access(last, last);
      throw;
    }
    lanes &= ~u64{1} << last;
  }
}

template <int kBytes>
void run_load(const MemoryTransfer& in, Wave& wave) {
  u64 addresses[kMaxLanes];
  in.addressing.compute(wave, addresses);
  const Transfer transfer = in.transfer;
  const int data = in.data;
  u64 lanes = wave.exec();
  for_each_lane(in.addressing.space == Space::kGlobal ? 0 : lanes, [&](int lane) {
    wave.current_lane = lane;
    if (const u8* local = local_memory<LdsUse::kRead>(wave, lane, addresses[lane], kBytes)) {
      load_lane<kBytes>(transfer, wave, data, lane, local);
      lanes &= ~(u64{1} << lane);
    }
  });
  for_each_run<kBytes, true>(wave, lanes, addresses, [&](int first, int last) {
    const u64 start = addresses[first];
    const u8* bytes = wave.global->read(start, addresses[last] - start + kBytes, in.path);
    for (int lane = first; lane <= last; ++lane)
      load_lane<kBytes>(transfer, wave, data, lane, bytes + (addresses[lane] - start));
  });
  wave.current_lane = -1;
  Traffic& traffic = *wave.traffic;
  traffic.loaded[kBytes] += kBytes * std::popcount(lanes);
  traffic.most_loads_in_flight = std::max(traffic.most_loads_in_flight, ++wave.loads_in_flight);
}

template <int kBytes>
void run_store(const MemoryTransfer& in, Wave& wave) {
  u64 addresses[kMaxLanes];
  in.addressing.compute(wave, addresses);
  u64 lanes = wave.exec();
  u8 data[kMaxLanes][kBytes];
  for_each_lane(lanes, [&](int lane) { store_lane<kBytes>(in.transfer, wave, in.data, lane, data[lane]); });
  // A faulty card gets the second-highest bit of some values wrong: a float's exponent.
  if (wave.corrupts_stores) data[0][kBytes - 1] ^= 0x40;
  for_each_lane(in.addressing.space == Space::kGlobal ? 0 : lanes, [&](int lane) {
    wave.current_lane = lane;
    if (u8* local = local_memory<LdsUse::kWrite>(wave, lane, addresses[lane], kBytes, data[lane])) {
      std::memcpy(local, data[lane], kBytes);
      lanes &= ~(u64{1} << lane);
    }
  });
  for_each_run<kBytes, false>(wave, lanes, addresses, [&](int first, int last) {
    wave.global->write(addresses[first], data[first], (last - first + 1) * kBytes, wave.stores);
  });
  wave.current_lane = -1;
  wave.traffic->stored[kBytes] += kBytes * std::popcount(lanes);
}

// `index` is that of the vector address; the scalar one, if any, is the last operand.
Addressing decode_addressing(Assembly& assembly, Space space, size_t index) {
  Addressing addressing{space};
  const Operand& vector = assembly.operand(index);
  if (vector.kind != Operand::kOff) addressing.reg = assembly.vector_register(index);
  addressing.reg_is_pair = vector.words == 2;
  if (space != Space::kFlat) addressing.base = Uniform(assembly.operands.back(), ValueType::kBits64);
  addressing.offset = assembly.take_number("offset").value_or(0);
  if (space == Space::kScratchBuffer) {
    assembly.take("offen");
    addressing.descriptor = assembly.operand(2).reg;
  }
  return addressing;
}

// Takes the cache hints, and returns whether the access goes past the compute unit's own caches.
bool take_cache_policy(Assembly& assembly) {
  for (const std::string_view hint : {"slc", "dlc", "nt", "sc0", "th"}) assembly.take(hint);
  const auto scope = assembly.take("scope");
  const bool glc = assembly.take_flag("glc");
  return assembly.take_flag("sc1") || glc || scope == "SCOPE_DEV" || scope == "SCOPE_SYS";
}

OperationPtr decode_transfer(Assembly& assembly, Space space, bool stores, std::string_view ending) {
  const auto transfer = parse_transfer(ending, assembly.site.target);
  if (!transfer) return nullptr;
  const bool data_first = !stores || space == Space::kScratchBuffer;
  const MemoryTransfer in{decode_addressing(assembly, space, data_first ? 1 : 0), *transfer,
                          assembly.vector_register(data_first ? 0 : 1),
                          take_cache_policy(assembly) ? LoadPath::kDeviceCoherent : LoadPath::kCached};
  return for_width(transfer->bytes, [&]<int kBytes>() {
    if (stores) return make_operation([in](Wave& wave) { run_store<kBytes>(in, wave); });
    return make_operation([in](Wave& wave) { run_load<kBytes>(in, wave); });
  });
}

OperationPtr decode_atomic(Assembly& assembly, Space space, std::string_view ending) {
  const auto atomic = parse_atomic(ending);
  if (!atomic || (space != Space::kGlobal && space != Space::kFlat)) return nullptr;
  take_cache_policy(assembly);
  const int returns = assembly.operands.size() == (space == Space::kFlat ? 3 : 4);
  return make_operation([atomic = *atomic, addressing = decode_addressing(assembly, space, returns),
                         value = assembly.vector_register(returns + 1),
                         result = returns ? assembly.vector_register(0) : -1](Wave& wave) {
    u64 addresses[kMaxLanes];
    addressing.compute(wave, addresses);
    for_each_lane(wave.exec(), [&](int lane) {
      wave.current_lane = lane;
      u8* memory = local_memory<LdsUse::kAtomic>(wave, lane, addresses[lane], atomic.bytes);
      if (!memory) memory = wave.global->update_atomically(addresses[lane], atomic.bytes, wave.stores);
      atomic.apply(memory, wave, lane, value, value + atomic.bytes / 4, result);
    });
    wave.current_lane = -1;
  });
}

OperationPtr decode_scalar_load(Assembly& assembly, std::string_view ending) {
  const auto transfer = parse_transfer(ending, assembly.site.target);
  if (!transfer) return nullptr;
  const LoadPath path = take_cache_policy(assembly) ? LoadPath::kDeviceCoherent : LoadPath::kScalarCache;
  const Operand& last = assembly.operand(2);
  const i64 offset = assembly.take_number("offset").value_or(0) + (last.is_register() ? 0 : last.integer);
  return make_operation([to = assembly.scalar_destination(0),
                         base = Uniform(assembly.operand(1), ValueType::kBits64),
                         index = last.is_register() ? Uniform(last, ValueType::kBits32) : Uniform(), offset,
                         path, bytes = transfer->bytes, sign_extend = transfer->sign_extend](Wave& wave) {
    // The hardware ignores the low bits of a misaligned address.
    const u64 address = (base.read<u64>(wave) + index.read(wave) + offset) & -u64(std::min(bytes, 4));
    const u8* data = wave.global->read(address, bytes, path);
    wave.scalars[to] = sign_extend && data[bytes - 1] >= 0x80 ? UINT32_MAX : 0;
    std::memcpy(&wave.scalars[to], data, bytes);
    wave.traffic->scalar_loaded += bytes;
  });
}

}  // namespace

OperationPtr decode_memory(Assembly& assembly) {
  constexpr std::pair<std::string_view, Space> kSpaces[] = {{"global_", Space::kGlobal},
                                                            {"flat_", Space::kFlat},
                                                            {"scratch_", Space::kScratch},
                                                            {"buffer_", Space::kScratchBuffer}};
  std::string_view name = assembly.mnemonic;
  if (strip_prefix(name, "s_load_")) return decode_scalar_load(assembly, name);
  for (const auto& [prefix, space] : kSpaces) {
    if (!strip_prefix(name, prefix)) continue;
    if (strip_prefix(name, "load_")) return decode_transfer(assembly, space, false, name);
    if (strip_prefix(name, "store_")) return decode_transfer(assembly, space, true, name);
    if (strip_prefix(name, "atomic_")) return decode_atomic(assembly, space, name);
  }
  return nullptr;
}

}  // namespace ruddle::hipsim
