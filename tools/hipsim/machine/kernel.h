#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "isa/operation.h"
#include "machine/code_object.h"
#include "machine/wave.h"

namespace ruddle::hipsim {

// One decoded instruction.
struct Step {
  OperationPtr operation;
  uint64_t executions = 0;
  uint64_t offset = 0;  // in the code object's image
};

struct InstructionCount {
  std::string mnemonic;
  uint64_t executions;
};

// A kernel of a loaded code object. It and the functions that it calls are decoded when first reached.
class Kernel {
 public:
  Kernel(std::shared_ptr<const CodeObject> object, const KernelInfo& info, uint64_t image_address)
      : object_(std::move(object)), info_(info), image_address_(image_address) {}

  const KernelInfo& info() const { return info_; }
  const Target& target() const { return *object_->target; }

  Step* entry() { return step_at(image_address_ + info_.entry); }
  Step* step_at(uint64_t address);
  // "0x1a1c `v_mov_b32 v0, v1`", with the address that llvm-objdump shows.
  std::string describe(const Step& step) const;

  // Whether it has an atomic on global memory, or calls a function that might.
  bool may_use_atomics() {
    entry();
    return may_use_atomics_;
  }

  // Decodes the kernel and returns a line for each instruction that would stop it.
  std::vector<std::string> undecodable_instructions();
  std::vector<InstructionCount> instruction_counts() const;

  uint64_t launches = 0;
  uint64_t waves = 0;
  Traffic traffic{};

 private:
  struct Function {
    std::vector<Step> steps;
    std::vector<std::string> mnemonics;  // one for each step
  };

  Function decode(const FunctionRange& range);

  std::shared_ptr<const CodeObject> object_;
  const KernelInfo& info_;
  uint64_t image_address_;
  std::map<uint64_t, Function> functions_;
  std::vector<std::string> problems_;
  bool may_use_atomics_ = false;
};

}  // namespace ruddle::hipsim
