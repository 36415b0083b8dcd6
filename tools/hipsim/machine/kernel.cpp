#include "machine/kernel.h"

#include <algorithm>

#include "isa/disassembler.h"
#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

OperationPtr stop_with(const std::string& problem) {
  return make_operation([problem](Wave&) { fault(Status::kLaunchFailure, "{}", problem); });
}

}  // namespace

Kernel::Function Kernel::decode(const FunctionRange& range) {
  const int lanes = info_.descriptor.wave_size();
  const uint64_t end = range.start + range.size;
  Function function;
  for (uint64_t offset = range.start; offset < end;) {
    const Disassembly line = disassemble(target(), lanes, {&object_->image[offset], end - offset});
    Step& step = function.steps.emplace_back(Step{.offset = offset});
    offset += line.bytes;
    try {
      step.operation = decode_instruction(line.text, {target(), lanes, image_address_ + offset});
    } catch (const Error& error) {
      // Only reaching it is a fault: a path that is never taken needs no semantics.
      step.operation = stop_with(error.what());
      problems_.push_back(fmt::format("`{}`: {}", line.text, error.what()));
    }
    const std::string& mnemonic = function.mnemonics.emplace_back(mnemonic_for_counts(line.text));
    may_use_atomics_ |= mnemonic.find("_atomic_") != std::string::npos || mnemonic == "s_swappc_b64";
  }
  function.steps.push_back({stop_with("ran past the end of the function"), 0, end});
  function.mnemonics.emplace_back();
  return function;
}

Step* Kernel::step_at(uint64_t address) {
  const uint64_t offset = address - image_address_;
  for (const FunctionRange& range : object_->functions) {
    if (offset - range.start >= range.size) continue;
    if (!functions_.contains(range.start)) functions_[range.start] = decode(range);
    std::vector<Step>& steps = functions_[range.start].steps;
    const auto step =
        std::partition_point(steps.begin(), steps.end(), [&](const Step& s) { return s.offset < offset; });
    if (step->offset == offset) return &*step;
  }
  fault(Status::kIllegalAddress, "jumps to address {:#x}, where no instruction starts", address);
}

std::string Kernel::describe(const Step& step) const {
  const std::span<const uint8_t> code = std::span(object_->image).subspan(step.offset);
  return fmt::format("{:#x} `{}`", step.offset,
                     disassemble(target(), info_.descriptor.wave_size(), code).text);
}

std::vector<std::string> Kernel::undecodable_instructions() {
  entry();
  return problems_;
}

std::vector<InstructionCount> Kernel::instruction_counts() const {
  std::vector<InstructionCount> counts;
  for (const auto& [start, function] : functions_) {
    for (size_t i = 0; i < function.steps.size(); ++i) {
      if (function.steps[i].executions)
        counts.push_back({function.mnemonics[i], function.steps[i].executions});
    }
  }
  return counts;
}

}  // namespace ruddle::hipsim
