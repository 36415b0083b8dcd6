#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "isa/assembly.h"
#include "machine/wave.h"

namespace ruddle::hipsim {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;
using f16 = _Float16;

// What an instruction does, with its operands already resolved.
class Operation {
 public:
  virtual ~Operation() = default;
  virtual void run(Wave& wave) const = 0;
};

using OperationPtr = std::unique_ptr<const Operation>;

template <class Body>
OperationPtr make_operation(Body body) {
  struct Closure final : Operation {
    explicit Closure(Body&& moved) : body(std::move(moved)) {}
    void run(Wave& wave) const override { body(wave); }
    Body body;
  };
  return OperationPtr(new Closure(std::move(body)));
}

// Fails on an unknown instruction, operand or modifier.
OperationPtr decode_instruction(std::string_view text, const Site& site);

// The name under which a report counts the instruction, and that name's class.
std::string mnemonic_for_counts(std::string_view text);
std::string_view instruction_class(std::string_view mnemonic);

// One decoder for each class of instruction. Each returns null for a mnemonic that isn't its own.
OperationPtr decode_control(Assembly& assembly);
OperationPtr decode_scalar_alu(Assembly& assembly);
OperationPtr decode_vector_alu(Assembly& assembly);
OperationPtr decode_cross_lane(Assembly& assembly);
OperationPtr decode_matrix(Assembly& assembly);
OperationPtr decode_memory(Assembly& assembly);
OperationPtr decode_lds(Assembly& assembly);

// Semantics by mnemonic. Generations spell the same instruction differently, so an entry has several
// names, separated by spaces.
template <class Entry>
class MnemonicTable {
 public:
  [[gnu::noinline]] void add(std::string_view names, const Entry& entry) {
    for (const std::string_view name : split(names, ' ')) entries_.emplace(name, entry);
  }
  const Entry* find(std::string_view name) const {
    const auto found = entries_.find(std::string(name));
    return found == entries_.end() ? nullptr : &found->second;
  }

 private:
  std::unordered_map<std::string, Entry> entries_;
};

// Puts a prefix and a suffix on each of the names: ("s_", "and or", "_b32") gives "s_and_b32 s_or_b32".
std::string spell(std::string_view prefix, std::string_view names, std::string_view suffix);

// An operand that all lanes share: a scalar register or a constant.
class Uniform {
 public:
  Uniform() = default;
  Uniform(const Operand& operand, ValueType type);

  template <class T = u32>
  T read(const Wave& wave) const {
    return reg_ < 0 ? static_cast<T>(constant_) : wave.scalar<T>(reg_);
  }

 private:
  int reg_ = -1;
  u64 constant_ = 0;
};

}  // namespace ruddle::hipsim
