#include "convert/source_matrix.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/arithmetic.h"
#include "base/mapped_file.h"
#include "models/adapter.h"

namespace ruddle {
namespace {

// E4M3: a sign, four bits of exponent biased by 7, and three of mantissa. It has no infinity.
const std::array<float, 256> kFp8Values = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 128; ++code) {
    const int exponent = code >> 3, mantissa = code & 7;
    values[code] =
        exponent == 0 ? std::ldexp(1.0F * mantissa, -9) : std::ldexp(8.0F + mantissa, exponent - 10);
    if (code == 127) values[code] = std::numeric_limits<float>::quiet_NaN();
    values[code + 128] = -values[code];
  }
  return values;
}();

int stored_columns(const SourceMatrix& source) { return source.transposed ? source.rows : source.columns; }

const std::byte* address(const SourceMatrix& source, size_t row, int column) {
  const size_t values = (source.first_row + row) * stored_columns(source) + column;
  return source.data + (source.scales ? values : row_bytes(source.type, values));
}

void read_stored(const SourceMatrix& source, int row, int first_column, std::vector<std::byte>& aligned,
                 std::span<float> values) {
  const std::byte* stored = address(source, row, first_column);
  const int count = static_cast<int>(values.size());
  if (!source.scales) {
    aligned.assign(stored, address(source, row, first_column + count));
    return dequantize(source.type, aligned.data(), values);
  }
  const auto [block, scales] = *source.scales;
  const size_t first_scale =
      (source.first_row + row) / block.rows * ceil_div<size_t>(stored_columns(source), block.columns);
  for (int i = 0; i < count; ++i) {
    float scale = 0;
    std::memcpy(&scale, scales + (first_scale + (first_column + i) / block.columns) * sizeof scale,
                sizeof scale);
    values[i] = kFp8Values[static_cast<uint8_t>(stored[i])] * scale;
  }
}

}  // namespace

void SourceMatrix::read_row(int row, std::vector<std::byte>& aligned, std::span<float> values) const {
  if (transposed) {
    for (int column = 0; column < columns; ++column)
      read_stored(*this, column, row, aligned, values.subspan(column, 1));
  } else {
    read_stored(*this, row, 0, aligned, values);
  }
  if (change) change->apply(row, values);
}

void SourceMatrix::release_rows(int first, int end) const {
  if (transposed && end < rows) return;  // Each row that is read crosses all the stored ones.
  release_mapped_pages(
      {address(*this, transposed ? 0 : first, 0), address(*this, transposed ? columns : end, 0)});
}

}  // namespace ruddle
