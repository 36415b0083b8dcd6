// WMMA and MFMA: D = A·Bᵀ + C for square tiles.
//
// With r = lane % size and g = lane / size, a lane holds the g-th run of k values of row r of both A and B
// (RDNA3: all of them, repeated in both halves), and elements of column r of C and D.

#include "isa/numbers.h"
#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

enum class Element { kF16, kBf16, kF32, kI8, kU8 };

constexpr int kMaxDepth = 64;

struct MatrixInstruction {
  int depth;  // k
  Element elements[2];
  int inputs[2];
  int input_words;
  bool repeated;  // RDNA3
  int run;        // how many successive rows of the result a lane holds in successive registers
  int result;
  int addend;  // -1 for a constant
  u32 constant_addend;
  bool saturates;

  bool is_integer() const { return elements[0] == Element::kI8 || elements[0] == Element::kU8; }
};

template <int kSize>
struct Tile {
  using Floats = float __attribute__((ext_vector_type(kSize), aligned(64)));
  using Words = u32 __attribute__((ext_vector_type(kSize), aligned(64)));
  using Integers = i32 __attribute__((ext_vector_type(kSize), aligned(64)));
  using Shorts = u16 __attribute__((ext_vector_type(kSize)));
  using Halves = f16 __attribute__((ext_vector_type(kSize)));

  static Words& group(Wave& wave, int reg, int g) {
    return *reinterpret_cast<Words*>(&wave.at(reg, g * kSize));
  }

  // Appends the k values in one register, and returns the new end.
  static Floats* unpack(const Words& words, Element element, Floats* out) {
    if (element == Element::kF32) {
      *out++ = __builtin_bit_cast(Floats, words);
    } else if (element == Element::kBf16) {
      *out++ = __builtin_bit_cast(Floats, words << 16);
      *out++ = __builtin_bit_cast(Floats, words & 0xffff0000);
    } else if (element == Element::kF16) {
      for (const u32 shift : {0, 16}) {
        *out++ = __builtin_convertvector(
            __builtin_bit_cast(Halves, __builtin_convertvector(words >> shift, Shorts)), Floats);
      }
    } else {
      const i32 mask = element == Element::kI8 ? -1 : 0xff;
      for (const u32 shift : {24, 16, 8, 0}) {
        *out++ = __builtin_convertvector(__builtin_bit_cast(Integers, words << shift) >> 24 & mask, Floats);
      }
    }
    return out;
  }

  // values[k][row]
  static void read_input(const MatrixInstruction& in, Wave& wave, int which, Floats* values) {
    for (int g = 0; g < (in.repeated ? 1 : wave.lanes / kSize); ++g) {
      for (int reg = in.inputs[which]; reg < in.inputs[which] + in.input_words; ++reg) {
        if (in.repeated && __builtin_reduce_or(group(wave, reg, 0) ^ group(wave, reg, 1))) {
          fault(Status::kLaunchFailure, "lanes 16 to 31 of v{} must repeat lanes 0 to 15 of matrix {}", reg,
                "AB"[which]);
        }
        values = unpack(group(wave, reg, g), in.elements[which], values);
      }
    }
  }

  static void accumulate(const MatrixInstruction& in, const Floats& product, Words& sum) {
    if (!in.is_integer()) {
      sum = __builtin_bit_cast(Words, __builtin_bit_cast(Floats, sum) + product);
      return;
    }
    const auto integers = __builtin_convertvector(product, Integers);
    sum = in.saturates ? __builtin_bit_cast(Words, __builtin_elementwise_add_sat(
                                                       __builtin_bit_cast(Integers, sum), integers))
                       : sum + __builtin_bit_cast(Words, integers);
  }

  // Sums of up to 64 products of bytes are exact in f32, so one loop serves every type.
  static void run(const MatrixInstruction& in, Wave& wave) {
    if (wave.exec() != wave.all_lanes()) {
      fault(Status::kLaunchFailure, "a matrix instruction needs every lane, but EXEC is {:#x}", wave.exec());
    }
    Floats a[kMaxDepth];
    Floats b[kMaxDepth];
    read_input(in, wave, 0, a);
    read_input(in, wave, 1, b);

    constexpr int kRowsAtOnce = 64 / kSize;
    Floats products[kSize];
    for (int first = 0; first < kSize; first += kRowsAtOnce) {
      Floats sums[kRowsAtOnce] = {};
      for (int k = 0; k < in.depth; ++k) {
        const float* column = reinterpret_cast<const float*>(&a[k]) + first;
        for (int i = 0; i < kRowsAtOnce; ++i)
          sums[i] = __builtin_elementwise_fma(Floats(column[i]), b[k], sums[i]);
      }
      for (int i = 0; i < kRowsAtOnce; ++i) products[first + i] = sums[i];
    }

    // C and D may overlap in part, so all of C is read first.
    const int groups = wave.lanes / kSize;
    const int registers = kSize / groups;
    Words sums[kSize];
    for (int i = 0; i < registers; ++i) {
      const int first_row = (i & -in.run) * groups + (i & (in.run - 1));
      for (int g = 0; g < groups; ++g) {
        Words& sum = sums[i * groups + g];
        sum = in.addend < 0 ? Words(in.constant_addend) : group(wave, in.addend + i, g);
        accumulate(in, products[first_row + g * in.run], sum);
      }
    }
    for (int i = 0; i < registers; ++i) {
      for (int g = 0; g < groups; ++g) group(wave, in.result + i, g) = sums[i * groups + g];
    }
  }
};

struct Shape {
  int size;
  int depth;
  Element element;
};

MnemonicTable<Shape> make_table() {
  using enum Element;
  MnemonicTable<Shape> table;
  table.add("v_wmma_f32_16x16x16_f16 v_mfma_f32_16x16x16f16 v_mfma_f32_16x16x16_f16", {16, 16, kF16});
  table.add("v_wmma_f32_16x16x16_bf16 v_mfma_f32_16x16x16bf16_1k v_mfma_f32_16x16x16_bf16", {16, 16, kBf16});
  table.add("v_wmma_i32_16x16x16_iu8 v_mfma_i32_16x16x16i8", {16, 16, kI8});
  table.add("v_mfma_f32_16x16x4f32 v_mfma_f32_16x16x4_f32", {16, 4, kF32});
  table.add("v_mfma_f32_16x16x32_f16", {16, 32, kF16});
  table.add("v_mfma_i32_16x16x32_i8", {16, 32, kI8});
  table.add("v_mfma_i32_16x16x64_i8", {16, 64, kI8});
  table.add("v_mfma_f32_32x32x8f16 v_mfma_f32_32x32x8_f16", {32, 8, kF16});
  table.add("v_mfma_f32_32x32x16_f16", {32, 16, kF16});
  table.add("v_mfma_i32_32x32x8i8", {32, 8, kI8});
  table.add("v_mfma_i32_32x32x16_i8", {32, 16, kI8});
  table.add("v_mfma_i32_32x32x32_i8", {32, 32, kI8});
  return table;
}

}  // namespace

OperationPtr decode_matrix(Assembly& assembly) {
  static const MnemonicTable<Shape> kTable = make_table();
  const Shape* shape = kTable.find(assembly.mnemonic);
  if (!shape) return nullptr;
  const Target& target = assembly.site.target;
  if (assembly.site.lanes != target.wave_size()) fail("WMMA is simulated only in waves of 32");
  const bool rdna3 = target.generation == Generation::kGfx11;
  const Operand& addend = assembly.operand(3);
  MatrixInstruction in{
      .depth = shape->depth,
      .elements = {shape->element, shape->element},
      .inputs = {assembly.vector_register(1), assembly.vector_register(2)},
      .input_words = assembly.operand(1).words,
      .repeated = rdna3,
      .run = rdna3                                     ? 1
             : target.generation == Generation::kGfx12 ? 8
                                                       : 4,
      .result = assembly.vector_register(0),
      .addend = addend.is_register() ? assembly.vector_register(3) : -1,
      .constant_addend = static_cast<u32>(addend.constant_bits(ValueType::kF32)),
  };
  if (assembly.mnemonic.ends_with("iu8")) {
    const u32 is_signed = assembly.take_bits("neg_lo");
    for (int i = 0; i < 2; ++i) in.elements[i] = is_signed >> i & 1 ? Element::kI8 : Element::kU8;
    in.saturates = assembly.take_flag("clamp");
  }
  return make_operation(
      [in, run = shape->size == 16 ? Tile<16>::run : Tile<32>::run](Wave& wave) { run(in, wave); });
}

}  // namespace ruddle::hipsim
