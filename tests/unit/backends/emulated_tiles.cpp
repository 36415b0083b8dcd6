#include "unit/backends/emulated_tiles.h"

#include <cstdint>
#include <cstring>

#include "base/error.h"

namespace ruddle::emulated_tiles {
namespace {

// Palette 1.
constexpr int kTiles = 8;
constexpr int kMostRows = 16;
constexpr int kMostRowBytes = 64;

struct Tile {
  int rows = 0;
  int row_bytes = 0;
  uint8_t data[kMostRows][kMostRowBytes] = {};
};

struct State {
  bool configured = false;
  int start_row = 0;
  Tile tiles[kTiles];
};
thread_local State state;

Tile& usable(int index) {
  if (!state.configured) fail("#UD: the tiles aren't configured");
  if (index < 0 || index >= kTiles || state.tiles[index].rows == 0) fail("#UD: tile {} has no shape", index);
  return state.tiles[index];
}

Tile& of_whole_words(int index) {
  Tile& tile = usable(index);
  if (tile.row_bytes % 4 != 0) fail("#UD: tile {} has rows of {} bytes", index, tile.row_bytes);
  return tile;
}

Tile& to_transfer(int index) {
  Tile& tile = of_whole_words(index);
  if (state.start_row >= tile.rows) fail("#UD: tile {} has no row {}", index, state.start_row);
  return tile;
}

}  // namespace

void load_config(const void* config) {
  const auto* bytes = static_cast<const uint8_t*>(config);
  if (bytes[0] == 0) return release();
  if (bytes[0] != 1) fail("#GP: there is no palette {}", bytes[0]);
  for (int at = 2; at < 64; ++at) {
    const bool is_shape = (at >= 16 && at < 16 + 2 * kTiles) || (at >= 48 && at < 48 + kTiles);
    if (!is_shape && bytes[at] != 0) fail("#GP: reserved byte {} is set", at);
  }
  State next{.configured = true, .start_row = bytes[1]};
  for (int index = 0; index < kTiles; ++index) {
    Tile& tile = next.tiles[index];
    tile.row_bytes = bytes[16 + 2 * index] | bytes[17 + 2 * index] << 8;
    tile.rows = bytes[48 + index];
    if (tile.rows > kMostRows || tile.row_bytes > kMostRowBytes || (tile.rows == 0) != (tile.row_bytes == 0))
      fail("#GP: tile {} can't have {} rows of {} bytes", index, tile.rows, tile.row_bytes);
  }
  state = next;
}

void release() { state = {}; }

bool is_configured() { return state.configured; }

void zero(int tile) {
  std::memset(usable(tile).data, 0, sizeof(Tile::data));
  state.start_row = 0;
}

void load(int tile, const void* base, size_t stride) {
  Tile& to = to_transfer(tile);
  for (int row = state.start_row; row < to.rows; ++row)
    std::memcpy(to.data[row], static_cast<const uint8_t*>(base) + row * stride, to.row_bytes);
  state.start_row = 0;
}

void store(int tile, void* base, size_t stride) {
  const Tile& from = to_transfer(tile);
  for (int row = state.start_row; row < from.rows; ++row)
    std::memcpy(static_cast<uint8_t*>(base) + row * stride, from.data[row], from.row_bytes);
  state.start_row = 0;
}

void add_signed_by_unsigned(int sums, int left, int right) {
  if (sums == left || sums == right || left == right) fail("#UD: a product names a tile twice");
  Tile& c = of_whole_words(sums);
  const Tile& a = of_whole_words(left);
  const Tile& b = of_whole_words(right);
  if (c.rows != a.rows || c.row_bytes != b.row_bytes || a.row_bytes / 4 != b.rows)
    fail("#UD: the shapes of tiles {}, {} and {} don't agree", sums, left, right);
  for (int m = 0; m < c.rows; ++m) {
    uint32_t row[kMostRowBytes / 4];
    std::memcpy(row, c.data[m], sizeof row);
    for (int k = 0; k < b.rows; ++k) {
      for (int n = 0; n < c.row_bytes / 4; ++n) {
        for (int i = 0; i < 4; ++i)
          row[n] += static_cast<int8_t>(a.data[m][4 * k + i]) * b.data[k][4 * n + i];
      }
    }
    std::memcpy(c.data[m], row, sizeof row);
  }
  state.start_row = 0;
}

}  // namespace ruddle::emulated_tiles
