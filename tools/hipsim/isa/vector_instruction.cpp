// Runs a VectorInstruction: fetches and modifies the sources, calls the lane function, and writes under EXEC.

#include "isa/vector_instruction.h"

namespace ruddle::hipsim {
namespace {

// One row as a vector of the host compiler.
using Row = u32 __attribute__((ext_vector_type(kRowLanes), aligned(64)));
using SignedRow = i32 __attribute__((ext_vector_type(kRowLanes), aligned(64)));
using FloatRow = float __attribute__((ext_vector_type(kRowLanes), aligned(64)));
using ShortRow = u16 __attribute__((ext_vector_type(kRowLanes)));
using HalfRow = f16 __attribute__((ext_vector_type(kRowLanes)));
using BitRow = bool __attribute__((ext_vector_type(kRowLanes)));

Row* as_rows(u32* words) { return reinterpret_cast<Row*>(words); }
u32* as_words(Row* rows) { return reinterpret_cast<u32*>(rows); }

[[gnu::always_inline]] inline void expand_mask(Row& row, u32 lanes) {
  constexpr Row kIndex = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                          16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
  row = __builtin_bit_cast(Row, (Row(lanes) & Row(1) << kIndex) != 0);
}

u32 compress_mask(const Row& row) {
  return __builtin_bit_cast(u32, __builtin_convertvector(__builtin_bit_cast(SignedRow, row) < 0, BitRow));
}

[[gnu::always_inline]] inline void write_lanes(Row& destination, const Row& value, u32 lanes) {
  if (lanes == UINT32_MAX) {
    destination = value;
    return;
  }
  Row mask;
  expand_mask(mask, lanes);
  destination = (value & mask) | (destination & ~mask);
}

[[gnu::always_inline]] inline void reshape(const VectorSource& source, Row& row) {
  const u32 above = 32 - source.shift - source.width;
  const u32 spare = 32 - source.width;
  switch (source.shape) {
    case VectorSource::kField:
      row = row << above >> spare;
      break;
    case VectorSource::kSignedField:
      row = __builtin_bit_cast(Row, __builtin_bit_cast(SignedRow, row << above) >> static_cast<i32>(spare));
      break;
    case VectorSource::kHalves:
      row = (row >> (16U * source.pick[0]) & 0xffff) | row >> (16U * source.pick[1]) << 16;
      break;
    case VectorSource::kWidenedHalf: {
      const auto halves =
          __builtin_bit_cast(HalfRow, __builtin_convertvector(row >> u32{source.shift}, ShortRow));
      row = __builtin_bit_cast(Row, __builtin_convertvector(halves, FloatRow));
      break;
    }
    default:
      break;
  }
}

// Puts a source that isn't a plain register into `rows`.
void prepare(const VectorSource& source, Wave& wave, int half, Row* rows) {
  if (source.shape == VectorSource::kLaneMask) {
    expand_mask(rows[0], source.uniform.read<u64>(wave) >> (32 * half));
    return;
  }
  for (int word = 0; word < source.words; ++word) {
    const int from = source.words == 2 ? source.pick[word] : 0;
    Row row = source.reg >= 0 ? *as_rows(wave.row(half, source.reg + from))
                              : Row(static_cast<u32>(source.uniform.read<u64>(wave) >> (32 * from)));
    reshape(source, row);
    rows[word] = (row & ~source.clear[word]) ^ source.flip[word];
  }
}

template <class T>
T scale_and_clamp(T value, const VectorDestination& destination) {
  value *= static_cast<T>(destination.scale);
  if (!destination.clamp) return value;
  return value > 0 ? std::min<T>(value, 1) : 0;  // a NaN gives 0
}

void apply_output_modifiers(const VectorInstruction& instruction, u32* result) {
  const VectorDestination& destination = instruction.destination;
  const auto apply = [&]<class T>(T* values, int count) {
    for (int i = 0; i < count; ++i) values[i] = scale_and_clamp(values[i], destination);
  };
  if (instruction.function.result == ValueType::kF16) {
    apply(reinterpret_cast<f16*>(result), 2 * kRowLanes);
  } else if (instruction.function.result == ValueType::kF32) {
    apply(reinterpret_cast<float*>(result), destination.words * kRowLanes);
  } else {
    for (int lane = 0; lane < kRowLanes; ++lane) {
      lane_loops::store(result, lane, scale_and_clamp(lane_loops::load<double>(result, lane), destination));
    }
  }
}

void write_result(const VectorDestination& destination, Row* result, Row* registers, u32 lanes) {
  if (destination.width < 32) {
    const u32 spare = 32 - destination.width;
    Row value = result[0] << spare;
    value = destination.sign_extend
                ? __builtin_bit_cast(Row, __builtin_bit_cast(SignedRow, value) >> static_cast<i32>(spare))
                : value >> spare;
    const u32 kept = destination.preserve ? ~(UINT32_MAX >> spare << destination.shift) : 0;
    result[0] = value << u32{destination.shift} | (registers[0] & kept);
  }
  for (int word = 0; word < destination.words; ++word) write_lanes(registers[word], result[word], lanes);
}

void apply_truth_table(int table, Row& result, const u32* const (&sources)[3]) {
  result = 0;
  for (int term = 0; term < 8; ++term) {
    if (!(table >> term & 1)) continue;
    Row product = UINT32_MAX;
    for (int i = 0; i < 3; ++i)
      product &= *reinterpret_cast<const Row*>(sources[i]) ^ (term >> (2 - i) & 1 ? 0 : UINT32_MAX);
    result |= product;
  }
}

class GeneralOperation final : public Operation {
 public:
  explicit GeneralOperation(const VectorInstruction& instruction) : instruction_(instruction) {
    for (int i = 0; i < 3; ++i)
      direct_[i] = instruction.sources[i].reg >= 0 && instruction.sources[i].is_unmodified();
  }

  void run(Wave& wave) const override {
    const VectorInstruction& in = instruction_;
    u64 lanes = in.scalar_destination >= 0 ? 1 : wave.exec();
    if (in.dpp) lanes = gather_dpp(*in.dpp, wave, in.dpp_register, in.sources[0].words);
    u64 mask = 0;
    for (int half = 0; half < 2; ++half) {
      if (const u32 active = lanes >> (32 * half)) mask |= u64{run_half(wave, half, active)} << (32 * half);
    }
    if (in.mask_destination >= 0) wave.set_mask(in.mask_destination, mask);
    if (in.writes_exec) wave.set_mask(kExec, mask);
  }

 private:
  // Returns the half's bits of the lane mask that the instruction makes, if it makes one.
  u32 run_half(Wave& wave, int half, u32 active) const {
    const VectorInstruction& in = instruction_;
    Row prepared[3][2];
    const u32* sources[3] = {};
    for (int i = 0; i < in.function.arity; ++i) {
      if (!direct_[i]) prepare(in.sources[i], wave, half, prepared[i]);
      sources[i] = direct_[i] ? wave.row(half, in.sources[i].reg) : as_words(prepared[i]);
    }
    Row result[kCarryRow + 1];
    if (in.truth_table >= 0) {
      apply_truth_table(in.truth_table, result[0], sources);
    } else {
      in.function.compute(as_words(result), sources[0], sources[1], sources[2]);
    }
    if (in.function.result == ValueType::kLaneMask) return compress_mask(result[0]) & active;
    if (in.destination.clamp || in.destination.scale != 1) apply_output_modifiers(in, as_words(result));
    if (in.scalar_destination >= 0) {
      wave.scalars[in.scalar_destination] = result[0][0];
    } else {
      write_result(in.destination, result, as_rows(wave.row(half, in.destination.reg)), active);
    }
    return in.function.carries ? compress_mask(result[kCarryRow]) & active : 0;
  }

  VectorInstruction instruction_;
  bool direct_[3];
};

// Most instructions have one-word operands and no modifiers. kUniforms has a bit for each scalar source.
template <int kUniforms>
class PlainOperation final : public Operation {
 public:
  explicit PlainOperation(const VectorInstruction& instruction)
      : compute_(instruction.function.compute), destination_(instruction.destination.reg) {
    for (int i = 0; i < 3; ++i) {
      registers_[i] = std::max(instruction.sources[i].reg, 0);
      uniforms_[i] = instruction.sources[i].uniform;
    }
  }

  void run(Wave& wave) const override {
    run_half(wave, 0);
    if (wave.lanes > kRowLanes) run_half(wave, 1);
  }

 private:
  [[gnu::always_inline]] void run_half(Wave& wave, int half) const {
    Row broadcast[3];
    const auto source = [&](int i) {
      if (!(kUniforms >> i & 1)) return wave.row(half, registers_[i]);
      broadcast[i] = uniforms_[i].read(wave);
      return as_words(&broadcast[i]);
    };
    const u32 active = wave.scalars[kExec + half];
    u32* destination = wave.row(half, destination_);
    if (active == UINT32_MAX) [[likely]] {
      compute_(destination, source(0), source(1), source(2));
    } else if (active) {
      Row result;
      compute_(as_words(&result), source(0), source(1), source(2));
      write_lanes(*as_rows(destination), result, active);
    }
  }

  RowFunction compute_;
  u16 destination_;
  u16 registers_[3];
  Uniform uniforms_[3];
};

template <int kUniforms = 0>
OperationPtr make_plain(const VectorInstruction& instruction, int uniforms) {
  if constexpr (kUniforms < 7) {
    if (uniforms != kUniforms) return make_plain<kUniforms + 1>(instruction, uniforms);
  }
  return OperationPtr(new PlainOperation<kUniforms>(instruction));
}

}  // namespace

OperationPtr make_vector_operation(const VectorInstruction& instruction) {
  const VectorDestination& destination = instruction.destination;
  bool plain = destination.reg >= 0 && destination.words == 1 && destination.is_unmodified() &&
               !instruction.function.carries && !instruction.dpp && instruction.truth_table < 0;
  int uniforms = 0;
  for (int i = 0; i < instruction.function.arity; ++i) {
    const VectorSource& source = instruction.sources[i];
    plain = plain && source.words == 1 && source.is_unmodified();
    uniforms |= (source.reg < 0) << i;
  }
  return plain ? make_plain(instruction, uniforms) : OperationPtr(new GeneralOperation(instruction));
}

}  // namespace ruddle::hipsim
