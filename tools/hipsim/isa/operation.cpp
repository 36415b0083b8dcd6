#include "isa/operation.h"

#include <algorithm>

#include "base/error.h"

namespace ruddle::hipsim {
namespace {

constexpr std::string_view kDualSeparator = " :: ";

OperationPtr decode_single(Assembly& assembly) {
  for (const auto decoder : {decode_vector_alu, decode_control, decode_scalar_alu, decode_cross_lane,
                             decode_matrix, decode_memory, decode_lds}) {
    if (OperationPtr operation = decoder(assembly)) {
      assembly.check_all_taken();
      return operation;
    }
  }
  fail("unknown instruction {}", assembly.mnemonic);
}

OperationPtr in_sequence(OperationPtr first, OperationPtr second) {
  return make_operation([first = std::move(first), second = std::move(second)](Wave& wave) {
    first->run(wave);
    second->run(wave);
  });
}

// VOPD: both halves read their operands before either writes.
OperationPtr decode_dual(std::string_view x_text, std::string_view y_text, const Site& site) {
  if (!strip_prefix(x_text, "v_dual_") || !strip_prefix(y_text, "v_dual_"))
    fail("unknown pair of instructions");
  const std::string x_single = "v_" + std::string(x_text);
  const std::string y_single = "v_" + std::string(y_text);
  Assembly x(x_single, site);
  Assembly y(y_single, site);
  for (Assembly* half : {&x, &y}) {
    if (half->mnemonic == "v_cndmask_b32") half->operands.push_back({Operand::kScalar, kVcc});
  }
  const int x_result = x.vector_register(0);
  bool y_needs_old_value = false;
  for (Operand& operand : y.operands) {
    if (operand.kind != Operand::kVector || operand.reg != x_result) continue;
    operand.reg = kDualSpare;
    y_needs_old_value = true;
  }
  OperationPtr both = in_sequence(decode_single(x), decode_single(y));
  if (!y_needs_old_value) return both;
  return make_operation([x_result, both = std::move(both)](Wave& wave) {
    std::copy_n(wave.row(0, x_result), kRowLanes, wave.row(0, kDualSpare));
    both->run(wave);
  });
}

std::string first_word(std::string_view text) {
  return std::string(without_encoding_suffix(text.substr(0, text.find(' '))));
}

}  // namespace

std::string spell(std::string_view prefix, std::string_view names, std::string_view suffix) {
  std::string spelled;
  for (const std::string_view name : split(names, ' ')) {
    spelled.append(spelled.empty() ? "" : " ").append(prefix).append(name).append(suffix);
  }
  return spelled;
}

Uniform::Uniform(const Operand& operand, ValueType type) {
  if (operand.kind == Operand::kVector) fail("a vector register stands where a scalar should");
  if (operand.kind == Operand::kScalar) {
    reg_ = operand.reg;
  } else {
    constant_ = operand.constant_bits(type);
  }
}

OperationPtr decode_instruction(std::string_view text, const Site& site) {
  if (const size_t at = text.find(kDualSeparator); at != std::string_view::npos) {
    return decode_dual(text.substr(0, at), text.substr(at + kDualSeparator.size()), site);
  }
  Assembly assembly(text, site);
  return decode_single(assembly);
}

std::string mnemonic_for_counts(std::string_view text) {
  const size_t at = text.find(kDualSeparator);
  if (at == std::string_view::npos) return first_word(text);
  return first_word(text) + "::" + first_word(text.substr(at + kDualSeparator.size()));
}

std::string_view instruction_class(std::string_view mnemonic) {
  constexpr std::pair<std::string_view, std::string_view> kClassOfPrefixes[] = {
      {"matrix", "v_wmma v_mfma"},
      {"vector_alu", "v_"},
      {"lds", "ds_"},
      {"vector_memory", "global_ flat_ scratch_ buffer_"},
      {"scalar_memory", "s_load"},
      {"branch", "s_branch s_cbranch s_setpc s_swappc s_endpgm"},
      {"barrier", "s_barrier"},
      {"wait", "s_wait s_nop s_delay_alu s_clause"},
  };
  for (const auto& [name, prefixes] : kClassOfPrefixes) {
    for (const std::string_view prefix : split(prefixes, ' ')) {
      if (mnemonic.starts_with(prefix)) return name;
    }
  }
  return "scalar_alu";
}

}  // namespace ruddle::hipsim
