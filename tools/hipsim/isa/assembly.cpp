#include "isa/assembly.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/error.h"
#include "machine/wave.h"

namespace ruddle::hipsim {
namespace {

struct NamedRegister {
  std::string_view name;
  int reg;
  int words;
};

constexpr NamedRegister kNamedRegisters[] = {
    {"vcc", kVcc, 2},
    {"vcc_lo", kVcc, 1},
    {"vcc_hi", kVcc + 1, 1},
    {"exec", kExec, 2},
    {"exec_lo", kExec, 1},
    {"exec_hi", kExec + 1, 1},
    {"m0", kM0, 1},
    {"src_scc", kScc, 1},
    {"flat_scratch_lo", kFlatScratch, 1},
    {"flat_scratch_hi", kFlatScratch + 1, 1},
};

bool strip_around(std::string_view& text, std::string_view prefix, std::string_view suffix) {
  return text.ends_with(suffix) && strip_prefix(text, prefix) && strip_suffix(text, suffix);
}

// "7" or "[4:7]", after the letters of a register file.
bool parse_register_range(std::string_view text, int first_register, Operand& operand) {
  strip_around(text, "[", "]");
  const size_t colon = text.find(':');
  const auto first = parse_integer(text.substr(0, colon));
  const auto last = colon == std::string_view::npos ? first : parse_integer(text.substr(colon + 1));
  if (!first || !last) return false;
  operand.reg = first_register + *first;
  operand.words = *last - *first + 1;
  return true;
}

bool parse_register(std::string_view text, Operand& operand) {
  operand.kind = Operand::kScalar;
  for (const NamedRegister& named : kNamedRegisters) {
    if (named.name != text) continue;
    operand.reg = named.reg;
    operand.words = named.words;
    return true;
  }
  if (strip_prefix(text, "ttmp")) return parse_register_range(text, kFirstTtmp, operand);
  if (strip_prefix(text, "s")) return parse_register_range(text, 0, operand);
  operand.kind = Operand::kVector;
  operand.high_half = strip_suffix(text, ".h");
  operand.names_half = operand.high_half || strip_suffix(text, ".l");
  if (strip_prefix(text, "v")) return parse_register_range(text, 0, operand);
  return strip_prefix(text, "a") && parse_register_range(text, kFirstAgpr, operand);
}

bool parse_constant(std::string_view text, Operand& operand) {
  if (text == "null" || text == "off") {
    operand.kind = text == "null" ? Operand::kNull : Operand::kOff;
  } else if (text == "src_shared_base" || text == "src_private_base") {
    operand.kind = Operand::kInteger;
    operand.integer = int64_t{text == "src_shared_base" ? kSharedAperture : kPrivateAperture} << 32;
  } else if (const auto integer = parse_integer(text)) {
    operand.kind = text.starts_with("0x") ? Operand::kLiteral : Operand::kInteger;
    operand.integer = *integer;
  } else {
    operand.kind = Operand::kReal;
    return text.find('.') != std::string_view::npos &&
           std::from_chars(text.begin(), text.end(), operand.real).ptr == text.end();
  }
  return true;
}

std::optional<Operand> parse_operand(std::string_view text) {
  Operand operand;
  const bool is_number = text.size() > 1 && text[1] >= '0' && text[1] <= '9';
  operand.negate = strip_around(text, "neg(", ")") || (!is_number && strip_prefix(text, "-"));
  operand.absolute = strip_around(text, "|", "|");
  operand.sign_extend = strip_around(text, "sext(", ")");
  strip_around(text, "lit(", ")");
  if (parse_register(text, operand) || parse_constant(text, operand)) return operand;
  return std::nullopt;
}

// Splits at spaces and commas that are outside brackets.
std::vector<std::string_view> tokenize(std::string_view text) {
  std::vector<std::string_view> tokens;
  size_t start = 0;
  int depth = 0;
  for (size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : ' ';
    depth += (c == '(' || c == '[') - (c == ')' || c == ']');
    if (depth > 0 || (c != ' ' && c != ',')) continue;
    if (i > start) tokens.push_back(text.substr(start, i - start));
    start = i + 1;
  }
  return tokens;
}

int64_t require_integer(std::string_view text) {
  const auto value = parse_integer(text);
  if (!value) fail("unknown modifier value {}", text);
  return *value;
}

}  // namespace

bool strip_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool strip_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  const bool negative = strip_prefix(text, "-");
  const int base = strip_prefix(text, "0x") ? 16 : 10;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return negative ? -value : value;
}

std::string_view without_encoding_suffix(std::string_view mnemonic) {
  for (const std::string_view suffix : {"_dpp", "_sdwa", "_e32", "_e64"}) strip_suffix(mnemonic, suffix);
  return mnemonic;
}

uint64_t Operand::constant_bits(ValueType type) const {
  if (kind == kReal) {
    if (type == ValueType::kF16) return std::bit_cast<uint16_t>(static_cast<_Float16>(real));
    return is_64_bit(type) ? std::bit_cast<uint64_t>(real)
                           : std::bit_cast<uint32_t>(static_cast<float>(real));
  }
  // A literal has 32 bits: the high half of a double, or an integer that is extended as its type says.
  if (kind == kLiteral && integer >> 32 == 0) {
    if (type == ValueType::kF64) return integer << 32;
    if (type == ValueType::kI64) return static_cast<int32_t>(integer);
  }
  return integer;
}

Assembly::Assembly(std::string_view text, const Site& where) : site(where) {
  const std::vector<std::string_view> tokens = tokenize(text);
  mnemonic = without_encoding_suffix(tokens.at(0));
  for (size_t i = 1; i < tokens.size(); ++i) {
    if (const auto parsed = parse_operand(tokens[i])) {
      operands.push_back(*parsed);
    } else {
      modifiers_.push_back(tokens[i]);
    }
  }
}

const Operand& Assembly::operand(size_t index) const {
  if (index >= operands.size()) fail("unknown form of the instruction: operand {} is missing", index + 1);
  return operands[index];
}

int Assembly::vector_register(size_t index) const {
  if (operand(index).kind != Operand::kVector) fail("operand {} should be a vector register", index + 1);
  return operands[index].reg;
}

int Assembly::scalar_destination(size_t index) const {
  if (operand(index).kind == Operand::kNull) return kDiscard;
  if (operands[index].kind != Operand::kScalar) fail("operand {} should be a scalar register", index + 1);
  return operands[index].reg;
}

std::optional<std::string_view> Assembly::take(std::string_view name) {
  for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
    std::string_view value = *modifier;
    if (!strip_prefix(value, name)) continue;
    if (!value.empty() && !strip_prefix(value, ":") && !strip_around(value, "(", ")")) continue;
    modifiers_.erase(modifier);
    return value;
  }
  return std::nullopt;
}

std::optional<int64_t> Assembly::take_number(std::string_view name) {
  const auto text = take(name);
  return text ? std::optional(require_integer(*text)) : std::nullopt;
}

std::optional<std::vector<int>> Assembly::take_list(std::string_view name) {
  auto text = take(name);
  if (!text) return std::nullopt;
  strip_around(*text, "[", "]");
  std::vector<int> values;
  for (const std::string_view item : split(*text, ',')) values.push_back(require_integer(item));
  return values;
}

uint32_t Assembly::take_bits(std::string_view name, uint32_t absent) {
  uint32_t bits = absent;
  if (const auto list = take_list(name)) {
    for (size_t i = 0; i < list->size(); ++i) bits = (bits & ~(1U << i)) | (*list)[i] << i;
  }
  return bits;
}

void Assembly::check_all_taken() const {
  if (!modifiers_.empty()) fail("unknown modifier or operand {}", modifiers_.front());
}

}  // namespace ruddle::hipsim
