// Where a page keeps codes of fewer than eight bits.
//
// A side's codes, in their order, are cut into lines of kCodeLine. A plane of `width` bits stacks 8 / width
// lines in the bits of one line of bytes, so that a shift and a mask give a vector of neighbouring codes at
// any vector size. Codes of 2 and 4 bits take one plane. Those of 3 bits take two: the low 2 bits, then the
// top.
#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/kernels/isa.h"

namespace ruddle::cpu::RUDDLE_ISA {

inline constexpr unsigned kCodeLine = 64;
// A side holds whole runs of lines, as a head that can be compressed has a multiple of 16 channels.
inline constexpr unsigned kRunLines = 8;
static_assert(16 * kPagePositions % (kRunLines * kCodeLine) == 0);

template <int width>
struct Plane {
  static constexpr unsigned kStacked = 8 / width;
  static constexpr unsigned kMask = (1 << width) - 1;

  RUDDLE_INLINE static void put(uint8_t* plane, unsigned index, unsigned bits) {
    const unsigned line = index / kCodeLine;
    const unsigned shift = line % kStacked * width;
    uint8_t& byte = plane[line / kStacked * kCodeLine + index % kCodeLine];
    byte = (byte & ~(kMask << shift)) | (bits & kMask) << shift;
  }

  // One code in each byte, from `column` on in one line of the run that starts at code `run`.
  RUDDLE_INLINE static Words get(const uint8_t* plane, size_t run, unsigned line, unsigned column) {
    const auto bytes = load<Words>(plane + run / kStacked + line / kStacked * kCodeLine + column);
    return bytes >> (line % kStacked * width) & kMask * 0x01010101U;
  }
};

// `count` is the number of codes in the side.
template <int bits>
RUDDLE_INLINE void put_code(uint8_t* side, unsigned count, unsigned index, unsigned code) {
  Plane<bits == 3 ? 2 : bits>::put(side, index, code);
  if constexpr (bits == 3) Plane<1>::put(side + count / 4, index, code >> 2);
}

template <int bits>
RUDDLE_INLINE void look_up_levels(const uint8_t* __restrict side, size_t count, const CacheCoding& coding,
                                  int8_t* __restrict levels) {
  const auto table = load<ByteTable>(coding.levels);
  for (size_t run = 0; run < count; run += kRunLines * kCodeLine) {
    for (unsigned column = 0; column < kCodeLine; column += sizeof(Words)) {
#pragma unroll
      for (unsigned line = 0; line < kRunLines; ++line) {
        Words codes = Plane < bits == 3 ? 2 : bits > ::get(side, run, line, column);
        if constexpr (bits == 3) codes |= Plane<1>::get(side + count / 4, run, line, column) << 2;
        store(levels + run + line * kCodeLine + column, look_up_bytes(table, codes));
      }
    }
  }
}

// Calls body(bits) with 2, 3 or 4 bits usable as a constant.
template <class Body>
RUDDLE_INLINE void with_code_bits(int bits, const Body& body) {
  with_constant<3>(bits - 1,
                   [&](auto less) RUDDLE_INLINE_LAMBDA { body(std::integral_constant<int, less + 1>()); });
}

}  // namespace ruddle::cpu::RUDDLE_ISA
