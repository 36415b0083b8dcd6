// Loads, stores and atomics on the local data share.

#include <algorithm>

#include "isa/transfer.h"

namespace ruddle::hipsim {
namespace {

// An instruction moves one or two pieces for each lane.
struct LdsTransfer {
  Transfer transfer;
  int address;
  int pieces;
  u32 offsets[2];
  int registers[2];
};

// A model: 32 banks of 4 bytes serve successive lanes, 128 bytes' worth at a time, and a bank gives one
// word a cycle. Returns the cycles beyond the first of each such group.
u64 bank_conflicts(Wave& wave, int address, u32 offset, int bytes) {
  constexpr int kBanks = 32;
  const int words = (bytes + 3) / 4;
  const int group = kBanks / std::bit_ceil<u32>(words);
  u64 conflicts = 0;
  for (int first = 0; first < wave.lanes; first += group) {
    u32 wanted[kBanks][kRowLanes];
    u8 depth[kBanks] = {};
    for_each_lane(wave.exec() >> first & ((u64{1} << group) - 1), [&](int lane) {
      const u32 start = (wave.at(address, first + lane) + offset) / 4;
      for (u32 word = start; word < start + words; ++word) {
        u32* begin = wanted[word % kBanks];
        u32* end = begin + depth[word % kBanks];
        if (std::find(begin, end, word) != end) continue;
        *end = word;
        ++depth[word % kBanks];
      }
    });
    conflicts += std::max<int>(*std::max_element(depth, depth + kBanks), 1) - 1;
  }
  return conflicts;
}

template <int kBytes, bool kStores, int kPieces>
void run_transfer(const LdsTransfer in, Wave& wave) {
  Lds& lds = *wave.lds;

  for (int piece = 0; wave.count_bank_conflicts && piece < kPieces; ++piece) {
    wave.traffic->lds_bank_conflicts += bank_conflicts(wave, in.address, in.offsets[piece], kBytes);
  }
  for_each_lane(wave.exec(), [&](int lane) {
    wave.current_lane = lane;
    const u32 base = wave.at(in.address, lane);
    for (int piece = 0; piece < kPieces; ++piece) {
      const u32 address = base + in.offsets[piece];
      if constexpr (kStores) {
        u8 data[kBytes];
        store_lane<kBytes>(in.transfer, wave, in.registers[piece], lane, data);
        std::memcpy(lds.access<LdsUse::kWrite>(address, kBytes, data), data, kBytes);
      } else {
        load_lane<kBytes>(in.transfer, wave, in.registers[piece], lane,
                          lds.access<LdsUse::kRead>(address, kBytes));
      }
    }
  });
  wave.current_lane = -1;
}

// `ending` follows ds_read, ds_load, ds_write or ds_store.
template <bool kStores>
OperationPtr decode_transfer(Assembly& assembly, std::string_view ending) {
  const bool strided = strip_prefix(ending, "2st64") || strip_prefix(ending, "_2addr_stride64");
  const bool two = strided || strip_prefix(ending, "2") || strip_prefix(ending, "_2addr");
  const auto transfer =
      strip_prefix(ending, "_") ? parse_transfer(ending, assembly.site.target) : std::nullopt;
  if (!transfer) return nullptr;
  LdsTransfer in{*transfer, assembly.vector_register(kStores ? 0 : 1), two ? 2 : 1};
  in.registers[0] = assembly.vector_register(kStores ? 1 : 0);
  if (two) {
    const int unit = transfer->bytes * (strided ? 64 : 1);
    in.offsets[0] = assembly.take_number("offset0").value_or(0) * unit;
    in.offsets[1] = assembly.take_number("offset1").value_or(0) * unit;
    in.registers[1] = kStores ? assembly.vector_register(2) : in.registers[0] + transfer->bytes / 4;
  } else {
    in.offsets[0] = assembly.take_number("offset").value_or(0);
  }
  return for_width(transfer->bytes, [&]<int kBytes>() {
    if constexpr (kBytes == 4 || kBytes == 8) {
      if (in.pieces == 2)
        return make_operation([in](Wave& wave) { run_transfer<kBytes, kStores, 2>(in, wave); });
    }
    return make_operation([in](Wave& wave) { run_transfer<kBytes, kStores, 1>(in, wave); });
  });
}

OperationPtr decode_atomic(Assembly& assembly, std::string name) {
  const size_t rtn = name.find("_rtn");
  const int returns = rtn != std::string::npos;
  if (returns) name.erase(rtn, 4);
  const auto atomic = parse_atomic(name);
  if (!atomic) return nullptr;
  int value = assembly.vector_register(returns + 1);
  int expected = atomic->compares ? assembly.vector_register(returns + 2) : -1;
  if (name.starts_with("cmpst_")) std::swap(value, expected);  // gfx11's cmpstore reversed the order
  return make_operation([atomic = *atomic, value, expected,
                         result = returns ? assembly.vector_register(0) : -1,
                         base = assembly.vector_register(returns),
                         offset = static_cast<u32>(assembly.take_number("offset").value_or(0))](Wave& wave) {
    for_each_lane(wave.exec(), [&](int lane) {
      wave.current_lane = lane;
      u8* memory = wave.lds->access<LdsUse::kAtomic>(wave.at(base, lane) + offset, atomic.bytes);
      atomic.apply(memory, wave, lane, value, expected, result);
    });
    wave.current_lane = -1;
  });
}

}  // namespace

OperationPtr decode_lds(Assembly& assembly) {
  std::string_view name = assembly.mnemonic;
  if (!strip_prefix(name, "ds_")) return nullptr;
  if (OperationPtr atomic = decode_atomic(assembly, std::string(name))) return atomic;
  if (strip_prefix(name, "read") || strip_prefix(name, "load")) return decode_transfer<false>(assembly, name);
  if (strip_prefix(name, "write") || strip_prefix(name, "store"))
    return decode_transfer<true>(assembly, name);
  return nullptr;
}

}  // namespace ruddle::hipsim
