#include "isa/transfer.h"

#include <algorithm>

namespace ruddle::hipsim {
namespace {

template <class T>
void add_atomics(MnemonicTable<Atomic>& table, std::string_view old_suffix, std::string_view bits) {
  using Signed = std::make_signed_t<T>;
  // gfx11 renamed them: umax_x2 became max_u64.
  const auto add = [&](std::string_view old_name, std::string_view names, u64 (*update)(u64, u64, u64)) {
    table.add(spell("", old_name, old_suffix) + " " + spell("", names, bits),
              {update, sizeof(T), old_name == "cmpswap"});
  };
  add("add", "add_u", [](u64 old, u64 value, u64) { return old + value; });
  add("sub", "sub_u", [](u64 old, u64 value, u64) { return old - value; });
  add("and", "and_b", [](u64 old, u64 value, u64) { return old & value; });
  add("or", "or_b", [](u64 old, u64 value, u64) { return old | value; });
  add("xor", "xor_b", [](u64 old, u64 value, u64) { return old ^ value; });
  add("umin", "min_u", [](u64 old, u64 value, u64) { return std::min(old, value); });
  add("umax", "max_u", [](u64 old, u64 value, u64) { return std::max(old, value); });
  add("smin", "min_i", [](u64 old, u64 value, u64) -> u64 { return std::min<Signed>(old, value); });
  add("smax", "max_i", [](u64 old, u64 value, u64) -> u64 { return std::max<Signed>(old, value); });
  add("inc", "inc_u", [](u64 old, u64 limit, u64) { return old >= limit ? 0 : old + 1; });
  add("dec", "dec_u", [](u64 old, u64 limit, u64) { return old == 0 || old > limit ? limit : old - 1; });
  add("swap", "swap_b wrxchg_b storexchg_b", [](u64, u64 value, u64) { return value; });
  add("cmpswap", "cmpswap_b cmpst_b cmpstore_b",
      [](u64 old, u64 value, u64 expected) { return old == expected ? value : old; });
}

}  // namespace

std::optional<Transfer> parse_transfer(std::string_view ending, const Target& target) {
  static const MnemonicTable<Transfer> kWidths = [] {
    MnemonicTable<Transfer> table;
    table.add("byte ubyte u8 b8", {1});
    table.add("sbyte i8", {1, true});
    table.add("short ushort u16 b16", {2});
    table.add("sshort i16", {2, true});
    table.add("dword b32", {4});
    table.add("dwordx2 b64", {8});
    table.add("dwordx3 b96", {12});
    table.add("dwordx4 b128", {16});
    table.add("dwordx8 b256", {32});
    table.add("dwordx16 b512", {64});
    return table;
  }();
  Transfer::Part part = Transfer::kWholeRegister;
  if (strip_prefix(ending, "d16_hi_") || strip_suffix(ending, "_d16_hi")) part = Transfer::kHighHalf;
  if (strip_prefix(ending, "d16_") || strip_suffix(ending, "_d16")) part = Transfer::kLowHalf;
  const Transfer* width = kWidths.find(ending);
  if (!width) return std::nullopt;
  // With ECC on its registers, a card writes all 32 bits (LLVM's d16PreservesUnusedBits).
  const bool ecc =
      target.name == "gfx906" || target.name == "gfx908" || target.name == "gfx90a" || target.has_split_l2();
  return Transfer{width->bytes, width->sign_extend, part, ecc};
}

void Atomic::apply(u8* memory, Wave& wave, int lane, int value, int expected, int result) const {
  const auto read = [&](int reg) { return bytes == 8 ? wave.pair_at(reg, lane) : wave.at(reg, lane); };
  u64 old = 0;
  std::memcpy(&old, memory, bytes);
  const u64 updated = update(old, read(value), compares ? read(expected) : 0);
  std::memcpy(memory, &updated, bytes);
  for (int word = 0; result >= 0 && word < bytes / 4; ++word)
    wave.at(result + word, lane) = old >> (32 * word);
}

std::optional<Atomic> parse_atomic(std::string_view ending) {
  static const MnemonicTable<Atomic> kTable = [] {
    MnemonicTable<Atomic> table;
    add_atomics<u32>(table, "", "32");
    add_atomics<u64>(table, "_x2", "64");
    return table;
  }();
  const Atomic* atomic = kTable.find(ending);
  return atomic ? std::optional(*atomic) : std::nullopt;
}

}  // namespace ruddle::hipsim
