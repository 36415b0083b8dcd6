#pragma once

// A vector ALU instruction with every encoding's modifiers (VOP3, VOP3P, SDWA, DPP, true16) reduced to one
// form.

#include <array>
#include <optional>

#include "isa/lane_function.h"

namespace ruddle::hipsim {

// The steps apply in the order of the fields.
struct VectorSource {
  enum Shape : u8 {
    kWhole,
    kField,  // `width` bits from `shift` up
    kSignedField,
    kHalves,       // the 16-bit halves that `pick` names
    kWidenedHalf,  // the f16 at `shift`, as f32
    kLaneMask,
  };

  int reg = -1;  // a vector register; otherwise `uniform` holds the value
  Uniform uniform;
  u8 words = 1;
  u8 pick[2] = {0, 1};  // for two words or kHalves: where the low and high elements come from
  Shape shape = kWhole;
  u8 shift = 0;
  u8 width = 32;
  u32 clear[2] = {};  // for each word: abs
  u32 flip[2] = {};   // neg

  bool is_unmodified() const {
    return shape == kWhole && pick[0] == 0 && pick[1] == 1 && !(clear[0] | clear[1] | flip[0] | flip[1]);
  }
};

struct VectorDestination {
  int reg = -1;  // -1 if the result is only a lane mask
  int words = 1;
  float scale = 1;  // omod
  bool clamp = false;
  u8 shift = 0;  // of the field that takes the result
  u8 width = 32;
  bool sign_extend = false;
  bool preserve = false;  // the bits outside the field; otherwise they are cleared

  bool is_unmodified() const { return scale == 1 && !clamp && width == 32; }
};

// Data-parallel primitives: the first source comes from another lane.
struct Dpp {
  std::array<i8, kMaxLanes> source_lane;
  u64 sourceless_lanes;
  u64 enabled_lanes;     // row_mask and bank_mask
  bool zero_if_missing;  // otherwise such a lane isn't written
  bool reads_inactive;
};

std::optional<Dpp> take_dpp(Assembly& assembly);

// Gathers a register into kDppSpare and returns the lanes that the instruction writes.
u64 gather_dpp(const Dpp& dpp, Wave& wave, int reg, int words);

struct VectorInstruction {
  LaneFunction function;
  VectorSource sources[3];
  VectorDestination destination;
  int mask_destination = -1;    // a comparison's result, or a carry
  bool writes_exec = false;     // v_cmpx
  int scalar_destination = -1;  // gfx12's v_s_ instructions
  int truth_table = -1;         // v_bitop3, which has no lane function
  std::optional<Dpp> dpp;
  int dpp_register = 0;
};

OperationPtr make_vector_operation(const VectorInstruction& instruction);

}  // namespace ruddle::hipsim
