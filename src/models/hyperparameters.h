// A model's sizes and constants, from the metadata keys under its architecture's name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "models/rope.h"

namespace ruddle {

inline constexpr int kMaxLayers = 4096;

struct Hyperparameters {
  int layers = 0;
  int context = 0;
  int vocabulary = 0;  // Rows of the embedding table.
  int width = 0;
  int feed_forward_width = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  float norm_epsilon = 0;
  std::vector<int> windows;  // For each layer; 0 where attention sees the whole context.
  RopeSettings rope;

  int query_width() const { return heads * head_size; }
  int kv_width() const { return kv_heads * head_size; }
};

// Fails, naming the key, on a value that is absent, out of range or at odds with another.
Hyperparameters read_hyperparameters(const Metadata& metadata, std::string_view architecture,
                                     uint64_t embedding_rows);

}  // namespace ruddle
