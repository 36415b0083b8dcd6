#include "isa/disassembler.h"

#include <dlfcn.h>

#include <map>

#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

// The few functions of llvm-c/Disassembler.h that we use. The library comes with clang, while its headers
// are a large package; it is opened late because most runs that only list cards never need it.
class Llvm {
 public:
  Llvm() : library_(dlopen(HIPSIM_LLVM_LIBRARY, RTLD_LAZY | RTLD_LOCAL)) {
    if (!library_) fault(Status::kLaunchFailure, "can't open LLVM's disassembler: {}", dlerror());
    find<void()>("LLVMInitializeAMDGPUTargetInfo")();
    find<void()>("LLVMInitializeAMDGPUTargetMC")();
    find<void()>("LLVMInitializeAMDGPUDisassembler")();
    create_ = find<Create>("LLVMCreateDisasmCPUFeatures");
    decode_ = find<Decode>("LLVMDisasmInstruction");
  }

  Disassembly disassemble(const Target& target, int wave_size, std::span<const uint8_t> code) {
    void*& context = contexts_[{&target, wave_size}];
    if (!context) {
      context =
          create_("amdgcn-amd-amdhsa", std::string(target.name).c_str(),
                  wave_size == 32 ? "+wavefrontsize32" : "+wavefrontsize64", nullptr, 0, nullptr, nullptr);
    }
    if (!context) fault(Status::kLaunchFailure, "LLVM has no disassembler for {}", target.name);
    char text[512];
    const size_t bytes = decode_(context, code.data(), code.size(), 0, text, sizeof(text));
    if (bytes == 0) return {".long", 4};
    const std::string_view line = text;
    const size_t start = line.find_first_not_of(" \t");
    return {std::string(line.substr(start, line.find_last_not_of(' ') + 1 - start)), bytes};
  }

 private:
  using Create = void*(const char* triple, const char* cpu, const char* features, void*, int, void*, void*);
  using Decode = size_t(void* context, const uint8_t* code, uint64_t size, uint64_t pc, char* text,
                        size_t room);

  template <class Function>
  Function* find(const char* name) const {
    void* symbol = dlsym(library_, name);
    if (!symbol) fault(Status::kLaunchFailure, "{} lacks {}", HIPSIM_LLVM_LIBRARY, name);
    return reinterpret_cast<Function*>(symbol);
  }

  void* library_;
  Create* create_;
  Decode* decode_;
  std::map<std::pair<const Target*, int>, void*> contexts_;
};

}  // namespace

Disassembly disassemble(const Target& target, int wave_size, std::span<const uint8_t> code) {
  static Llvm& llvm = *new Llvm;  // never destroyed, like the contexts that it holds
  return llvm.disassemble(target, wave_size, code);
}

}  // namespace ruddle::hipsim
