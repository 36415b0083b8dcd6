// A model's forward pass, as a short list of coarse ops that any backend can run.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "quant/cache_type.h"
#include "quant/weight_type.h"

namespace ruddle {

// A view of a tensor in its GGUF layout: [rows][columns]. A vector has one row, and may be of any type.
// The bytes outlive the Program and its backends. The name identifies the tensor: tied weights share it.
struct Weight {
  std::string name;
  WeightType type = WeightType::kF32;
  int rows = 0;
  int columns = 0;
  const std::byte* data = nullptr;

  size_t bytes() const { return row_bytes(type, columns) * rows; }
  const std::byte* row(int index) const { return data + row_bytes(type, columns) * index; }
  std::vector<float> to_floats() const;
  // One of `count` matrices that lie one below the other, such as an expert or a head. It has no name.
  Weight part(int index, int count) const {
    return {{}, type, rows / count, columns, row(index * (rows / count))};
  }
};

// Activations: f32 [rows][width]. An op's input and output are different buffers, with the same kind of
// rows except in SelectOutputs.
struct Buffer {
  enum class Rows { kTokens, kOutputs };  // One row for each token of the step, or for each output.
  std::string name;
  int width = 0;
  Rows rows = Rows::kTokens;
};
using BufferId = int;  // An index into Program::buffers.

// x / sqrt(mean(x^2) + epsilon) * weight
struct RmsNorm {
  Weight weight;
  float epsilon = 0;
};

// out[row] = table[token of row]
struct Embed {
  Weight table;
  BufferId out = 0;
};

// out = (or +=) the segments' weight * norm(in) + bias, side by side. Each segment has its own format.
struct Project {
  struct Segment {
    Weight weight;
    std::optional<Weight> bias;
  };
  BufferId in = 0;
  std::optional<RmsNorm> norm;
  std::vector<Segment> segments;
  BufferId out = 0;
  bool add_to_out = false;
  int out_column = 0;  // The segments fill each row from here to its end, and leave the rest alone.
};

// Each head has its own matrix, weight.part(head, heads), which takes the head's first weight.columns
// channels. Its last `kept` channels are copied after the products. The heads are the start of each row, in
// both buffers, and the rest of `out` is left alone.
struct ProjectHeads {
  BufferId in = 0;
  Weight weight;
  int heads = 0;
  int kept = 0;
  BufferId out = 0;

  int in_head_size() const { return weight.columns + kept; }
  int out_head_size() const { return weight.rows / heads + kept; }
};

// out = silu(gate * norm(in)) * (up * norm(in)). The two weights may differ in format.
struct GatedProject {
  BufferId in = 0;
  std::optional<RmsNorm> norm;
  Weight gate;
  Weight up;
  BufferId out = 0;
};

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxUsedExperts = 32;
inline constexpr int kMaxExpertGroups = 64;

// How a row's experts follow from the router's logits. Experts rank by score + bias, and among equal experts
// or groups the lower index wins. Whatever the logits, NaN included, the chosen are distinct and exist.
struct Routing {
  enum class Score { kSoftmax, kSigmoid };
  enum class GroupRank { kBest, kSumOfBestTwo };
  Score score = Score::kSoftmax;
  int used = 0;
  // Only experts in the best `used_groups` of so many equal runs can be chosen; those hold at least `used`.
  int groups = 1;
  int used_groups = 1;
  GroupRank group_rank = GroupRank::kBest;
  // A chosen expert's weight is its score, without the bias, times `scale`.
  bool normalize = false;  // Also divides it by 1e-20 + the sum of the chosen scores.
  float scale = 1;
};

// Picks each row's experts from router * norm(in). A row of `choices` has their indices, best first, and then
// their weights. The input isn't quantized, as a small error in a logit can change a choice.
struct Route {
  BufferId in = 0;
  std::optional<RmsNorm> norm;
  Weight router;  // [experts][width]
  std::optional<Weight> bias;
  Routing routing;
  BufferId choices = 0;  // [2 * routing.used]
  // Gets norm(in), so that routed and shared experts can add to `in` in any order, and on any device.
  std::optional<BufferId> normed;
};

// out += the sum over the row's choices of weight * down_e * (silu(gate_e * in) * (up_e * in)), where gate_e
// is gate.part(e, count), and so on. Each of the three has its own format.
struct Experts {
  BufferId in = 0;
  BufferId choices = 0;  // As Route writes them.
  int count = 0;
  int used = 0;
  Weight gate;
  Weight up;
  Weight down;
  BufferId out = 0;
  // On a GPU: the weights stay in host memory, and the card keeps a copy of `cached` experts, those in most
  // use.
  bool hosted = false;
  int cached = 0;

  int hidden_width() const { return down.columns; }
  size_t expert_bytes() const { return (gate.bytes() + up.bytes() + down.bytes()) / count; }
};

// What one attention layer keeps for each token.
struct CacheLayer {
  int kv_heads = 0;
  int head_size = 0;
  // If positive, V is so many of K's first channels, and only K is stored; value_type then equals key_type.
  int shared_value_size = 0;
  CacheType key_type = CacheType::kF16;
  CacheType value_type = CacheType::kF16;
  // Empty, or [kv_heads][head_size] each. The cache keeps (key - offset) / scale, and queries are multiplied
  // by the scale, which changes no softmax but makes keys easier to compress. Never with a shared V.
  std::vector<float> key_offsets;
  std::vector<float> key_scales;

  int value_size() const { return shared_value_size > 0 ? shared_value_size : head_size; }
  // Such a layer has exact pages too; see step.h.
  bool compressed() const { return is_compressed(key_type) || is_compressed(value_type); }
};

// Pair i of a head turns by position * frequencies[i] radians and is multiplied by `magnitude`.
// The pairs take 2 * frequencies.size() channels from `first_channel` on; the others are left alone.
struct Rope {
  enum class Pairing { kAdjacent, kHalves };  // (2i, 2i + 1), or (i, i + frequencies.size()).
  Pairing pairing = Pairing::kAdjacent;
  std::vector<float> frequencies;
  float magnitude = 1;
  int first_channel = 0;  // Even.
};

// qkv is [heads + 2 * kv_heads][head_size], without the V part if V is shared. Norms each head of Q and K,
// turns them, and writes K and V to the cache. Q stays in place, with the scales and rotation that the cached
// keys have; the K and V parts of the buffer are undefined afterwards.
struct RopeStore {
  BufferId qkv = 0;
  int heads = 0;
  int cache_layer = 0;  // An index into Program::cache_layers.
  int rope = 0;         // An index into Program::ropes.
  std::optional<RmsNorm> query_norm;
  std::optional<RmsNorm> key_norm;  // One that is narrower than the head covers only its first channels.
};

// Causal softmax(scale * Q K^T) V over the sequence's pages. Q is the start of each row of `query`, and
// out is [heads][value_size], rotated back if V is compressed. Head h reads KV head h / (heads / kv_heads).
struct Attention {
  BufferId query = 0;
  int heads = 0;
  int cache_layer = 0;
  float scale = 1;
  int window = 0;  // If positive, a token sees only this many positions, its own included.
  BufferId out = 0;
};

// out[i] = in[row of output i]
struct SelectOutputs {
  BufferId in = 0;
  BufferId out = 0;
};

// Picks a token for each output as ops/sampling.h defines, and hands out the logits where asked.
// Comes last in a Program. The buffer is undefined afterwards.
struct Sample {
  BufferId logits = 0;
  int choices = 0;  // Only ids below this are picked; the rest of the row is padding.
};

inline constexpr int kInputLayer = -1;

struct Op {
  std::variant<Embed, Project, GatedProject, RopeStore, Attention, SelectOutputs, Sample, ProjectHeads, Route,
               Experts>
      kind;
  int layer = kInputLayer;  // After the last layer, their number.
  int device = 0;           // An index into the plan's devices.
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<CacheLayer> cache_layers;
  std::vector<Rope> ropes;
  std::vector<Op> ops;

  BufferId add_buffer(std::string name, int width, Buffer::Rows rows = Buffer::Rows::kTokens);
  // Each tensor once, in order of first use.
  std::vector<const Weight*> weights() const;
  // The Sample op, or null in a Program without one.
  const Sample* sample() const;
};

std::vector<const Weight*> weights_of(const Op& op);

// What an op does with buffers. One that it changes in place is both read and written.
struct BufferUse {
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;  // Whole.
  std::optional<BufferId> adds_to;
  std::optional<BufferId> fills_part_of;  // Other ops of the same layer may fill the rest.
};

BufferUse buffer_use(const Op& op);

// Whether the op is Experts, and a token uses only some of them.
bool has_routed_experts(const Op& op);
// Null unless the op is Experts, and hosted.
const Experts* hosted_experts(const Op& op);

}  // namespace ruddle
