// Turns a vector ALU instruction's operands and modifiers into a VectorInstruction.

#include "base/error.h"
#include "isa/vector_instruction.h"

namespace ruddle::hipsim {
namespace {

constexpr u32 kSign16 = 0x8000;
constexpr u32 kSign32 = 0x80000000;

const VectorTable& vector_table() {
  static const VectorTable kTable = [] {
    VectorTable table;
    add_integer_functions(table);
    add_float_functions(table);
    add_comparison_functions(table);
    // These give only the operand types; VectorInstruction::truth_table gives the function.
    table.define("v_bitop3_b32", [](u32 a, u32, u32) { return a; });
    table.define("v_bitop3_b16", [](u16 a, u16, u16) { return a; });
    return table;
  }();
  return kTable;
}

bool is_float(ValueType type) {
  return type == ValueType::kF16 || type == ValueType::kF32 || type == ValueType::kF64;
}

struct Field {
  u8 shift;
  u8 width;
};

// SDWA's BYTE_n, WORD_n or DWORD.
std::optional<Field> take_field(Assembly& assembly, std::string_view name) {
  const auto text = assembly.take(name);
  if (!text) return std::nullopt;
  if (text == "DWORD") return Field{0, 32};
  const u8 width = text->starts_with("BYTE_") ? 8 : 16;
  return Field{static_cast<u8>((text->back() - '0') * width), width};
}

class VectorDecoder {
 public:
  explicit VectorDecoder(Assembly& assembly) : assembly_(assembly), name_(assembly.mnemonic) {}

  OperationPtr decode() {
    if (!find_function()) return nullptr;
    op_sel_ = assembly_.take_bits("op_sel");
    if (function().packing != Packing::kNone) {
      op_sel_hi_ = assembly_.take_bits("op_sel_hi", function().packing == Packing::kMixed ? 0 : 7);
      neg_lo_ = assembly_.take_bits("neg_lo");
      neg_hi_ = assembly_.take_bits("neg_hi");
    }
    if (name_.starts_with("v_bitop3")) result_.truth_table = assembly_.take_number("bitop3").value_or(0);

    std::vector<Operand> sources(assembly_.operands.begin() + decode_destinations(),
                                 assembly_.operands.end());
    if (function().accumulates) sources.push_back(accumulator());
    if (std::ssize(sources) != function().arity) fail("unknown form of {}", name_);
    for (int i = 0; i < function().arity; ++i) result_.sources[i] = decode_source(i, sources[i]);

    result_.dpp = take_dpp(assembly_);
    if (result_.dpp) result_.dpp_register = std::exchange(result_.sources[0].reg, kDppSpare);
    return make_vector_operation(result_);
  }

 private:
  const LaneFunction& function() const { return result_.function; }

  bool find_function() {
    std::string key(name_);
    if (name_ == "v_dot4_i32_iu8" || name_ == "v_dot8_i32_iu4") {
      const u32 is_signed = assembly_.take_bits("neg_lo");
      key += {'+', is_signed & 1 ? 'i' : 'u', is_signed & 2 ? 'i' : 'u'};
    }
    const LaneFunction* found = vector_table().find(key);
    if (found && assembly_.take_flag("clamp")) {
      result_.destination.clamp = is_float(found->result);
      if (!result_.destination.clamp) found = vector_table().find(key + "+clamp");
      if (!found) fail("unknown modifier clamp");
    }
    if (found) result_.function = *found;
    return found;
  }

  Operand accumulator() const {
    Operand operand = assembly_.operand(0);
    operand.high_half = result_.destination.shift == 16;
    operand.names_half = is_16_bit(function().result);
    return operand;
  }

  // Returns how many operands are destinations.
  int decode_destinations() {
    if (function().result == ValueType::kLaneMask) {
      result_.writes_exec = name_.starts_with("v_cmpx");
      if (std::ssize(assembly_.operands) == function().arity) return 0;
      result_.mask_destination = assembly_.scalar_destination(0);
      return 1;
    }
    VectorDestination& destination = result_.destination;
    if (const auto factor = assembly_.take_number("mul")) destination.scale = *factor;
    if (const auto divisor = assembly_.take_number("div")) destination.scale = 1.0F / *divisor;
    if (destination.scale != 1 && !is_float(function().result)) fail("unknown output modifier on an integer");
    if (name_.starts_with("v_s_")) {
      result_.scalar_destination = assembly_.scalar_destination(0);
      return 1;
    }
    destination.reg = assembly_.vector_register(0);
    destination.words = assembly_.operand(0).words;
    decode_destination_field();
    if (!function().carries) return 1;
    result_.mask_destination = assembly_.scalar_destination(1);
    return 2;
  }

  void decode_destination_field() {
    VectorDestination& destination = result_.destination;
    if (const auto field = take_field(assembly_, "dst_sel")) {
      const auto unused = assembly_.take("dst_unused");
      destination.shift = field->shift;
      destination.width = field->width;
      destination.sign_extend = unused == "UNUSED_SEXT";
      destination.preserve = unused == "UNUSED_PRESERVE";
    } else if (is_16_bit(function().result) && function().packing != Packing::kPairs) {
      const bool selected = function().packing == Packing::kMixed ? name_.ends_with("mixhi_f16")
                                                                  : op_sel_ >> function().arity & 1;
      destination.shift = selected || assembly_.operand(0).high_half ? 16 : 0;
      destination.width = 16;
      destination.preserve = !clears_high_half();
    }
  }

  // On gfx9, the 16-bit instructions inherited from gfx8 clear the other half (LLVM's
  // zeroesHigh16BitsOfDest).
  bool clears_high_half() const {
    if (assembly_.site.target.generation != Generation::kGfx9) return false;
    if (name_.find("_legacy_") != std::string_view::npos) return true;
    return function().arity < 3 && name_ != "v_add_i16" && name_ != "v_sub_i16";
  }

  VectorSource decode_source(int index, const Operand& operand) {
    ValueType type = function().sources[index];
    const Packing packing = function().packing;
    const bool select_low = op_sel_ >> index & 1;
    const bool select_high = op_sel_hi_ >> index & 1;
    const bool holds_f16_pair =
        index < 2 && name_.ends_with("_f16") && (name_.starts_with("v_dot2") || name_ == "v_pk_fmac_f16");
    if (holds_f16_pair || (packing == Packing::kMixed && select_high)) type = ValueType::kF16;

    VectorSource source;
    if (operand.kind == Operand::kVector) {
      source.reg = operand.reg;
    } else {
      source.uniform = Uniform(operand, type);
    }
    source.words = is_64_bit(type) ? 2 : 1;
    if (type == ValueType::kLaneMask) {
      source.shape = VectorSource::kLaneMask;
    } else if (packing == Packing::kPairs || (packing == Packing::kDot && index < 2)) {
      pick_elements(source, index, packing == Packing::kPairs && !is_16_bit(type));
    } else if (packing == Packing::kMixed) {
      if (select_high) source.shape = VectorSource::kWidenedHalf;
      source.shift = select_low ? 16 : 0;
      type = ValueType::kF32;
    } else if (name_ == "v_pk_mov_b32") {
      assembly_.take("op_sel_hi");
      source.pick[0] = select_low;
    } else {
      select_field(source, index, operand);
    }

    const u32 sign = is_16_bit(type) ? kSign16 : kSign32;
    const int top = source.words - 1;
    if (operand.absolute) source.clear[top] = sign;
    if (operand.negate || (packing == Packing::kDot && index == 2 && neg_lo_ & 4)) source.flip[top] = sign;
    return source;
  }

  void pick_elements(VectorSource& source, int index, bool whole_words) const {
    source.pick[0] = op_sel_ >> index & 1;
    source.pick[1] = op_sel_hi_ >> index & 1;
    const u32 negate_low = neg_lo_ >> index & 1;
    const u32 negate_high = neg_hi_ >> index & 1;
    if (whole_words) {
      source.words = 2;
      source.flip[0] = negate_low * kSign32;
      source.flip[1] = negate_high * kSign32;
    } else {
      if (source.pick[0] != 0 || source.pick[1] != 1) source.shape = VectorSource::kHalves;
      source.flip[0] = negate_low * kSign16 | negate_high * kSign32;
    }
  }

  void select_field(VectorSource& source, int index, const Operand& operand) {
    std::optional<Field> field =
        index < 2 ? take_field(assembly_, index == 0 ? "src0_sel" : "src1_sel") : std::nullopt;
    const bool selected = operand.names_half ? operand.high_half : op_sel_ >> index & 1;
    if (selected) field = Field{16, 16};
    if (!field || field->width == 32) return;
    source.shape = operand.sign_extend ? VectorSource::kSignedField : VectorSource::kField;
    source.shift = field->shift;
    source.width = field->width;
  }

  Assembly& assembly_;
  std::string_view name_;
  VectorInstruction result_{};
  u32 op_sel_ = 0;
  u32 op_sel_hi_ = 0;
  u32 neg_lo_ = 0;
  u32 neg_hi_ = 0;
};

}  // namespace

OperationPtr decode_vector_alu(Assembly& assembly) {
  return assembly.mnemonic.starts_with("v_") ? VectorDecoder(assembly).decode() : nullptr;
}

}  // namespace ruddle::hipsim
