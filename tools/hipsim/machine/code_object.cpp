#include "machine/code_object.h"

#include <elf.h>

#include <cstring>
#include <map>
#include <nlohmann/json.hpp>

#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

constexpr uint32_t kMetadataNote = 32;
constexpr uint32_t kAbsolute64 = 3;
constexpr uint32_t kRelative64 = 13;

template <class T>
T read_at(const uint8_t* bytes, uint64_t offset) {
  T value;
  std::memcpy(&value, bytes + offset, sizeof(T));
  return value;
}

template <class T>
std::vector<T> read_table(const uint8_t* elf, uint64_t offset, uint64_t count) {
  std::vector<T> table(count);
  if (count) std::memcpy(table.data(), elf + offset, count * sizeof(T));
  return table;
}

template <class T>
std::vector<T> read_section(const uint8_t* elf, const Elf64_Shdr& section) {
  return read_table<T>(elf, section.sh_offset, section.sh_size / sizeof(T));
}

std::vector<uint8_t> load_segments(const uint8_t* elf, const Elf64_Ehdr& header) {
  std::vector<uint8_t> image;
  for (const Elf64_Phdr& segment : read_table<Elf64_Phdr>(elf, header.e_phoff, header.e_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    image.resize(std::max<uint64_t>(image.size(), segment.p_vaddr + segment.p_memsz));
    std::memcpy(&image[segment.p_vaddr], elf + segment.p_offset, segment.p_filesz);
  }
  return image;
}

std::span<const uint8_t> find_metadata(const uint8_t* elf, const std::vector<Elf64_Shdr>& sections) {
  const auto padded = [](uint64_t size) { return (size + 3) / 4 * 4; };
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_NOTE) continue;
    for (uint64_t at = section.sh_offset; at < section.sh_offset + section.sh_size;) {
      const auto note = read_at<Elf64_Nhdr>(elf, at);
      at += sizeof(note) + padded(note.n_namesz);
      if (note.n_type == kMetadataNote) return {elf + at, note.n_descsz};
      at += padded(note.n_descsz);
    }
  }
  fault(Status::kInvalidImage, "the code object has no metadata note");
}

void read_relocations(const uint8_t* elf, const Elf64_Shdr& section, const Elf64_Shdr& symbol_section,
                      std::vector<CodeObject::Relocation>& relocations) {
  const auto symbols = read_section<Elf64_Sym>(elf, symbol_section);
  for (const Elf64_Rela& entry : read_section<Elf64_Rela>(elf, section)) {
    const Elf64_Sym& symbol = symbols.at(ELF64_R_SYM(entry.r_info));
    const uint32_t type = ELF64_R_TYPE(entry.r_info);
    if (type != kRelative64 && (type != kAbsolute64 || symbol.st_shndx == SHN_UNDEF)) {
      fault(Status::kInvalidImage, "the code object has an undefined symbol or a relocation of type {}",
            type);
    }
    relocations.push_back({entry.r_offset, symbol.st_value + entry.r_addend});
  }
}

KernelInfo read_kernel(const nlohmann::json& entry, const std::vector<uint8_t>& image, uint64_t descriptor) {
  KernelInfo kernel{.name = entry.at(".name"),
                    .descriptor = read_at<KernelDescriptor>(image.data(), descriptor),
                    .argument_bytes = entry.at(".kernarg_segment_size"),
                    .max_threads = entry.at(".max_flat_workgroup_size"),
                    .vgprs = entry.at(".vgpr_count"),
                    .agprs = entry.value(".agpr_count", 0)};
  kernel.entry = descriptor + kernel.descriptor.entry_offset;
  for (const nlohmann::json& argument : entry.value(".args", nlohmann::json::array())) {
    kernel.arguments.push_back({argument.at(".value_kind"), argument.at(".offset"), argument.at(".size")});
  }
  return kernel;
}

}  // namespace

CodeObject::CodeObject(const uint8_t* elf) {
  if (std::memcmp(elf, ELFMAG, SELFMAG) != 0)
    fault(Status::kInvalidImage, "the code object is not an ELF file");
  const auto header = read_at<Elf64_Ehdr>(elf, 0);
  if (header.e_machine != EM_AMDGPU || header.e_type != ET_DYN) {
    fault(Status::kInvalidImage, "the ELF file is not a linked AMDGPU code object");
  }
  target = find_target(header.e_flags & 0xff);
  if (!target)
    fault(Status::kNoBinaryForGpu, "the code object's machine {:#x} is unknown", header.e_flags & 0xff);
  xnack = static_cast<FeatureDemand>(header.e_flags >> 8 & 3);
  sramecc = static_cast<FeatureDemand>(header.e_flags >> 10 & 3);
  version = header.e_ident[EI_ABIVERSION] + 2;
  image = load_segments(elf, header);

  const auto sections = read_table<Elf64_Shdr>(elf, header.e_shoff, header.e_shnum);
  std::map<std::string, uint64_t> symbols;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type == SHT_RELA)
      read_relocations(elf, section, sections.at(section.sh_link), relocations);
    if (section.sh_type != SHT_SYMTAB) continue;
    const char* names = reinterpret_cast<const char*>(elf + sections.at(section.sh_link).sh_offset);
    for (const Elf64_Sym& symbol : read_section<Elf64_Sym>(elf, section)) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) functions.push_back({symbol.st_value, symbol.st_size});
      if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT) symbols[names + symbol.st_name] = symbol.st_value;
    }
  }
  if (functions.empty())
    fault(Status::kInvalidImage, "the code object is stripped, which crashes HIP's loader");

  const std::span<const uint8_t> note = find_metadata(elf, sections);
  const auto metadata = nlohmann::json::from_msgpack(note.data(), note.data() + note.size());
  for (const nlohmann::json& entry : metadata.at("amdhsa.kernels")) {
    kernels.push_back(read_kernel(entry, image, symbols.at(entry.at(".symbol"))));
  }
}

std::vector<uint8_t> CodeObject::relocated_image(uint64_t address) const {
  std::vector<uint8_t> relocated = image;
  for (const Relocation& relocation : relocations) {
    const uint64_t value = address + relocation.target;
    std::memcpy(&relocated.at(relocation.place), &value, sizeof(value));
  }
  return relocated;
}

}  // namespace ruddle::hipsim
