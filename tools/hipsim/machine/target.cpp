#include "machine/target.h"

namespace ruddle::hipsim {
namespace {

using enum Generation;

constexpr Target kTargets[] = {
    {"gfx900", 0x2c, kGfx9, 64},         {"gfx902", 0x2d, kGfx9, 11, true},
    {"gfx904", 0x2e, kGfx9, 20},         {"gfx906", 0x2f, kGfx9, 60},
    {"gfx908", 0x30, kGfx9, 120},        {"gfx909", 0x31, kGfx9, 3, true},
    {"gfx90a", 0x3f, kGfx9, 104},        {"gfx90c", 0x32, kGfx9, 8, true},
    {"gfx942", 0x4c, kGfx9, 304},        {"gfx950", 0x4f, kGfx9, 256},
    {"gfx1010", 0x33, kGfx10, 40},       {"gfx1011", 0x34, kGfx10, 36},
    {"gfx1012", 0x35, kGfx10, 22},       {"gfx1013", 0x42, kGfx10, 24, true},
    {"gfx1030", 0x36, kGfx10, 80},       {"gfx1031", 0x37, kGfx10, 40},
    {"gfx1032", 0x38, kGfx10, 28},       {"gfx1033", 0x39, kGfx10, 8, true},
    {"gfx1034", 0x3e, kGfx10, 16},       {"gfx1035", 0x3d, kGfx10, 12, true},
    {"gfx1036", 0x45, kGfx10, 2, true},  {"gfx1100", 0x41, kGfx11, 96},
    {"gfx1101", 0x46, kGfx11, 60},       {"gfx1102", 0x47, kGfx11, 32},
    {"gfx1103", 0x44, kGfx11, 12, true}, {"gfx1150", 0x43, kGfx11, 16, true},
    {"gfx1151", 0x4a, kGfx11, 40, true}, {"gfx1152", 0x55, kGfx11, 8, true},
    {"gfx1153", 0x58, kGfx11, 4, true},  {"gfx1200", 0x48, kGfx12, 32},
    {"gfx1201", 0x4e, kGfx12, 64},
};

}  // namespace

const Target* find_target(std::string_view name) {
  for (const Target& target : kTargets) {
    if (target.name == name) return &target;
  }
  return nullptr;
}

const Target* find_target(uint32_t elf_machine) {
  for (const Target& target : kTargets) {
    if (target.elf_machine == elf_machine) return &target;
  }
  return nullptr;
}

}  // namespace ruddle::hipsim
