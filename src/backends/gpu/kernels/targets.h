// The capability table: every GPU target, its family, and how that family's kernels are shaped.
// Freestanding: the host, the kernels and the build all read this one table.
#pragma once

namespace ruddle::gpu {

// What multiplies a 16 x 16 tile. kPortable uses packed dot products, or plain arithmetic without them.
enum class MatrixUnit { kPortable, kWmmaRdna3, kWmmaRdna4, kMfma, kMfmaCdna3, kMmaSync };

// How activations enter a matrix product. Float weights always take kF16.
enum class Operands { kF16, kInt8 };

// A block of a matrix product: `waves` waves, each with row_tiles x token_tiles tiles of 16 x 16.
struct GemmShape {
  Operands operands;  // For quantized weights.
  int waves;
  int row_tiles;
  int token_tiles;        // A power of two.
  int stages;             // A chunk's f16 activations pass through shared memory in so many pieces.
  bool prefetch_weights;  // Holds the next chunk's weights in registers while this one is multiplied.
  int resident_blocks;    // How many fit on a compute unit at once.
  int most_tokens;        // Until a card is tuned, a step takes the first shape that allows its tokens.
};

inline constexpr int kMostShapes = 6;
inline constexpr int kAnyTokens = 1 << 30;

struct Family {
  int id;  // Reported back by the kernels, so that a mismatch with the host is caught.
  const char* name;
  int wave_size;
  bool has_dot_products;
  MatrixUnit matrix_unit;
  int matvec_tokens;     // Up to this many tokens, matrix-vector products beat the narrowest shape.
  int matvec_blocks;     // Resident on a compute unit, which bounds the kernel's registers.
  int attention_blocks;  // The same for attention.
  // Those with the first one's operands are the default. Unused places have no waves.
  GemmShape shapes[kMostShapes];
};

// clang-format off
inline constexpr Family kGcn5 {1, "GCN 5", 64, false, MatrixUnit::kPortable, 4, 2, 1,
    {{Operands::kF16,  4, 1, 1, 1, false, 2, 48},
     {Operands::kF16,  4, 1, 4, 1, false, 1, kAnyTokens}}};
inline constexpr Family kVega20 {2, "Vega 20", 64, true, MatrixUnit::kPortable, 4, 2, 1,
    {{Operands::kInt8, 4, 1, 1, 1, false, 2, 48},
     {Operands::kInt8, 4, 2, 4, 1, false, 1, kAnyTokens}}};
inline constexpr Family kCdna {3, "CDNA", 64, true, MatrixUnit::kMfma, 1, 2, 1,
    {{Operands::kF16,  4, 1, 1, 1, true,  4, 48},
     {Operands::kF16,  4, 2, 4, 1, true,  2, kAnyTokens}}};
inline constexpr Family kCdna3 {4, "CDNA 3", 64, true, MatrixUnit::kMfmaCdna3, 1, 4, 2,
    {{Operands::kF16,  4, 1, 1, 1, true,  4, 48},
     {Operands::kF16,  4, 2, 4, 1, true,  2, kAnyTokens}}};
inline constexpr Family kRdna1 {5, "RDNA 1", 32, false, MatrixUnit::kPortable, 4, 4, 2,
    {{Operands::kF16,  4, 1, 1, 1, false, 4, 48},
     {Operands::kF16,  8, 1, 2, 1, false, 2, kAnyTokens}}};
inline constexpr Family kRdna2 {6, "RDNA 2", 32, true, MatrixUnit::kPortable, 4, 4, 2,
    {{Operands::kInt8, 4, 1, 1, 1, false, 4, 48},
     {Operands::kInt8, 4, 2, 4, 1, false, 4, kAnyTokens}}};
inline constexpr Family kRdna3 {7, "RDNA 3", 32, true, MatrixUnit::kWmmaRdna3, 2, 4, 2,
    {{Operands::kF16,  4, 2, 1, 1, true,  4, 16},
     {Operands::kF16,  4, 2, 2, 1, true,  4, 96},
     {Operands::kF16,  4, 2, 8, 2, true,  3, kAnyTokens}}};
inline constexpr Family kRdna4 {8, "RDNA 4", 32, true, MatrixUnit::kWmmaRdna4, 2, 4, 2,
    {{Operands::kF16,  4, 1, 1, 1, true,  4, 16},
     {Operands::kF16,  4, 2, 2, 1, true,  4, 96},
     {Operands::kF16,  4, 2, 8, 2, true,  4, kAnyTokens},
     {Operands::kInt8, 4, 1, 1, 1, true,  4, 48},
     {Operands::kInt8, 4, 2, 4, 1, true,  4, kAnyTokens}}};
inline constexpr Family kPascal {9, "Pascal", 32, true, MatrixUnit::kPortable, 4, 2, 1,
    {{Operands::kInt8, 4, 1, 1, 1, false, 4, 48},
     {Operands::kInt8, 4, 2, 2, 1, false, 2, kAnyTokens}}};
inline constexpr Family kAmpere {10, "Ampere", 32, true, MatrixUnit::kMmaSync, 1, 2, 2,
    {{Operands::kF16,  4, 1, 1, 1, true,  4, 16},
     {Operands::kF16,  4, 1, 2, 1, true,  4, 32},
     {Operands::kF16,  4, 2, 4, 1, true,  3, 128},
     {Operands::kF16,  4, 2, 8, 2, true,  2, kAnyTokens},
     {Operands::kInt8, 4, 1, 1, 1, true,  4, 48},
     {Operands::kInt8, 4, 2, 8, 1, true,  2, kAnyTokens}}};
// clang-format on

struct Target {
  const char* name;
  const Family* family;
  // The target that the build compiles for. Another's object serves only where `make test-slow` shows the two
  // to be identical. Null if stock clang doesn't know the target, which leaves it to `ruddle build-kernels`.
  const char* object;
  unsigned char elf_machine;  // EF_AMDGPU_MACH, which names the target in a code object's header.
};

// The build reads these rows too, so each keeps this form. An NVIDIA row also serves all later cards.
// clang-format off
inline constexpr Target kTargets[] = {
    {"gfx900",  &kGcn5,   "gfx900",  0x2C},
    {"gfx90c",  &kGcn5,   "gfx900",  0x32},
    {"gfx906",  &kVega20, "gfx906",  0x2F},
    {"gfx908",  &kCdna,   "gfx908",  0x30},
    {"gfx90a",  &kCdna,   "gfx90a",  0x3F},
    {"gfx936",  &kVega20, nullptr,   0},  // Hygon's DCU, under DTK.
    {"gfx942",  &kCdna3,  "gfx942",  0x4C},
    {"gfx950",  &kCdna3,  "gfx950",  0x4F},
    {"gfx1010", &kRdna1,  "gfx1010", 0x33},
    {"gfx1011", &kRdna2,  "gfx1011", 0x34},
    {"gfx1012", &kRdna2,  "gfx1011", 0x35},
    {"gfx1030", &kRdna2,  "gfx1030", 0x36},
    {"gfx1031", &kRdna2,  "gfx1030", 0x37},
    {"gfx1032", &kRdna2,  "gfx1030", 0x38},
    {"gfx1033", &kRdna2,  "gfx1030", 0x39},
    {"gfx1034", &kRdna2,  "gfx1030", 0x3E},
    {"gfx1035", &kRdna2,  "gfx1030", 0x3D},
    {"gfx1036", &kRdna2,  "gfx1030", 0x45},
    {"gfx1100", &kRdna3,  "gfx1100", 0x41},
    {"gfx1101", &kRdna3,  "gfx1101", 0x46},
    {"gfx1102", &kRdna3,  "gfx1102", 0x47},
    {"gfx1103", &kRdna3,  "gfx1103", 0x44},
    {"gfx1150", &kRdna3,  "gfx1150", 0x43},
    {"gfx1151", &kRdna3,  "gfx1151", 0x4A},
    {"gfx1152", &kRdna3,  "gfx1150", 0x55},
    {"gfx1153", &kRdna3,  "gfx1150", 0x58},
    {"gfx1200", &kRdna4,  "gfx1200", 0x48},
    {"gfx1201", &kRdna4,  "gfx1200", 0x4E},
    {"sm_61",   &kPascal, "sm_61",   0},
    {"sm_80",   &kAmpere, "sm_80",   0},
};
// clang-format on

// Both are null for a target that isn't in the table.
constexpr const Target* find_target(const char* target) {
  for (const Target& row : kTargets) {
    int i = 0;
    while (target[i] != '\0' && target[i] == row.name[i]) ++i;
    if (target[i] == row.name[i]) return &row;
  }
  return nullptr;
}

constexpr const Family* family_of(const char* target) {
  const Target* row = find_target(target);
  return row == nullptr ? nullptr : row->family;
}

}  // namespace ruddle::gpu
