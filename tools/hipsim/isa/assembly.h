#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "machine/target.h"

namespace ruddle::hipsim {

// How an instruction reads an operand. It decides what a constant means and where the sign bit is.
enum class ValueType : uint8_t { kBits16, kF16, kBits32, kF32, kBits64, kI64, kF64, kLaneMask };

constexpr bool is_16_bit(ValueType type) { return type == ValueType::kBits16 || type == ValueType::kF16; }
constexpr bool is_64_bit(ValueType type) {
  return type == ValueType::kBits64 || type == ValueType::kI64 || type == ValueType::kF64;
}

struct Operand {
  enum Kind : uint8_t { kVector, kScalar, kInteger, kLiteral, kReal, kNull, kOff };

  Kind kind = kOff;
  int reg = 0;
  int words = 1;
  int64_t integer = 0;  // of kInteger (an inline constant) and kLiteral
  double real = 0;
  bool negate = false;
  bool absolute = false;
  bool sign_extend = false;
  bool names_half = false;  // v0.l or v0.h
  bool high_half = false;

  bool is_register() const { return kind == kVector || kind == kScalar; }
  uint64_t constant_bits(ValueType type) const;
};

// Where an instruction stands.
struct Site {
  const Target& target;
  int lanes;
  uint64_t next_address;
};

// One instruction in LLVM's syntax, taken apart. A decoder takes the modifiers that it implements, and
// any left over make the instruction unknown. The text must outlive this.
class Assembly {
 public:
  Assembly(std::string_view text, const Site& where);

  const Operand& operand(size_t index) const;
  // These check the operand's kind and return its register number.
  int vector_register(size_t index) const;
  int scalar_destination(size_t index) const;

  // The text after `name:`, or within `name()`; empty for a bare flag.
  std::optional<std::string_view> take(std::string_view name);
  bool take_flag(std::string_view name) { return take(name).has_value(); }
  std::optional<int64_t> take_number(std::string_view name);
  std::optional<std::vector<int>> take_list(std::string_view name);
  // A list of zeros and ones as a bit mask. Entries that the list lacks keep their bits of `absent`.
  uint32_t take_bits(std::string_view name, uint32_t absent = 0);
  void ignore_modifiers() { modifiers_.clear(); }
  void check_all_taken() const;

  Site site;
  std::string_view mnemonic;  // without the encoding's suffix, such as _e64 or _dpp
  std::vector<Operand> operands;

 private:
  std::vector<std::string_view> modifiers_;
};

std::optional<int64_t> parse_integer(std::string_view text);
std::string_view without_encoding_suffix(std::string_view mnemonic);
std::vector<std::string_view> split(std::string_view text, char separator);

// These remove the affix if it is there, and say whether it was.
bool strip_prefix(std::string_view& text, std::string_view prefix);
bool strip_suffix(std::string_view& text, std::string_view suffix);

}  // namespace ruddle::hipsim
