#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "machine/target.h"

namespace ruddle::hipsim {

struct Disassembly {
  std::string text;
  uint64_t bytes;
};

// The first instruction of `code`, in LLVM's syntax. A word that is no instruction gives ".long".
Disassembly disassemble(const Target& target, int wave_size, std::span<const uint8_t> code);

}  // namespace ruddle::hipsim
