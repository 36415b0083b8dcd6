#include "backends/gpu/device_program.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <map>
#include <numbers>
#include <span>
#include <string>
#include <utility>

#include "backends/gpu/cache_pools.h"
#include "backends/gpu/kernels/layouts.h"
#include "backends/gpu/step_inputs.h"
#include "base/error.h"

namespace ruddle::gpu {
namespace {

constexpr int kRowAlignment = 16;  // Floats; see Activations.

template <class T>
std::vector<std::byte> to_bytes(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

std::vector<uint64_t> turns_per_position(const Rope& rope) {
  std::vector<uint64_t> turns;
  for (const float radians : rope.frequencies) {
    const double fraction = radians / (2 * std::numbers::pi);
    turns.push_back(static_cast<uint64_t>(std::ldexp(fraction - std::floor(fraction), 63)) * 2);
  }
  return turns;
}

class Layout {
 public:
  Layout(const Program& program, const StepLimits& limits, const Allocate& allocate)
      : program_(program), limits_(limits), allocate_(allocate) {}

  DeviceProgram build(const Family& family) && {
    for (const Buffer& buffer : program_.buffers)
      result_.buffers.push_back(activations(buffer.width, buffer.rows));
    for (const CacheLayer& layer : program_.cache_layers) result_.caches.push_back(cache(layer, family));
    for (const Rope& rope : program_.ropes) {
      turns_.push_back(
          small<uint64_t>(rope.frequencies.size(), [&rope] { return turns_per_position(rope); }));
    }
    for (const Op& op : program_.ops) std::visit([&](const auto& kind) { add(kind); }, op.kind);

    const size_t tokens = round_up(limits_.rows, kTileSize * family.wide.token_tiles);
    const size_t staged_tiles = tokens / kTileSize * ceil_div(widest_input_, kChunkWeights);
    result_.staged_operands = scratch<char>(staged_tiles * staged_tile_bytes(Operands::kF16));
    result_.row_scales = scratch<float>(tokens);
    result_.step_inputs = scratch<std::byte>(StepInputLayout(program_, limits_).capacity);
    result_.sampled = scratch<Token>(Backend::kStepsInFlight * limits_.outputs);
    result_.workspace = scratch<std::byte>(kWorkspaceBytes);
    result_.arrivals = scratch<uint32_t>(kArrivalCounters);
    return std::move(result_);
  }

 private:
  template <class T>
  T* scratch(size_t count) {
    return static_cast<T*>(allocate_(count * sizeof(T), &Footprint::scratch_bytes));
  }

  template <class T, class MakeValues>
  const T* small(size_t count, MakeValues make_values) {
    void* destination = allocate_(round_up(count, kRowAlignment) * sizeof(T), &Footprint::weights_bytes);
    result_.small_uploads.push_back({destination, [make_values] { return to_bytes(make_values()); }});
    return static_cast<const T*>(destination);
  }

  Activations activations(int width, Buffer::Rows rows) {
    const int stride = round_up(width, kRowAlignment);
    const size_t count = rows == Buffer::Rows::kTokens ? limits_.rows : limits_.outputs;
    return {scratch<float>(count * stride), stride, width};
  }

  CachedHeads cache(const CacheLayer& layer, const Family& family) {
    CachedHeads cached = describe_cache(layer, family, limits_.exact_pages > 0);
    const auto allocate_pool = [&](int pool, int pages) {
      cached.pools[pool].pages =
          static_cast<char*>(allocate_(pages * page_bytes(cached, pool), &Footprint::cache_bytes));
    };
    allocate_pool(kMainPool, limits_.pages);
    if (cached.has_exact_pool()) allocate_pool(kExactPool, limits_.exact_pages);
    return cached;
  }

  // One of a layer's key_offsets and key_scales, which the kernel takes both or neither.
  const float* key_channels(const CacheLayer& layer, const std::vector<float>& values, float neutral) {
    if (layer.key_offsets.empty() && layer.key_scales.empty()) return nullptr;
    const size_t count = static_cast<size_t>(layer.kv_heads) * layer.head_size;
    return small<float>(count,
                        [=, &values] { return values.empty() ? std::vector(count, neutral) : values; });
  }

  Norm norm(const std::optional<RmsNorm>& norm) {
    if (!norm) return {};
    const Weight& weight = norm->weight;
    return {small<float>(weight.columns, [&weight] { return weight.to_floats(); }), norm->epsilon};
  }

  // Weights of one format, one below the other or, if gated, interleaved. Tied weights are stored once.
  Matrix matrix(const std::vector<const Weight*>& weights, bool gated = false) {
    std::string key = gated ? "gated" : "stacked";
    int rows = 0;
    for (const Weight* weight : weights) {
      key += '\0' + weight->name;
      rows += weight->rows;
    }
    if (const auto found = matrices_.find(key); found != matrices_.end()) return found->second;

    Matrix packed = {.type = weights[0]->type,
                     .tiles = ceil_div(rows, kTileSize),
                     .units = ceil_div(weights[0]->columns, kUnitWeights),
                     .outputs = gated ? rows / 2 : rows};
    const size_t bytes = static_cast<size_t>(packed.tiles) * packed.units * unit_bytes(packed.type);
    packed.packed = static_cast<char*>(allocate_(bytes, &Footprint::weights_bytes));
    int first_row = 0, side = 0;
    for (const Weight* weight : weights) {
      result_.weight_uploads.push_back({weight, packed, gated ? 0 : first_row, gated ? side++ : -1});
      first_row += weight->rows;
    }
    return matrices_[key] = packed;
  }

  // Neighbours of one format share a matrix, and so a launch.
  std::vector<Matrix> side_by_side(const std::vector<const Weight*>& weights) {
    std::vector<Matrix> matrices;
    int first_output = 0;
    for (auto first = weights.begin(); first != weights.end();) {
      const auto end = std::find_if(first, weights.end(),
                                    [&](const Weight* next) { return next->type != (*first)->type; });
      matrices.push_back(matrix({first, end}));
      matrices.back().first_output = first_output;
      first_output += matrices.back().outputs;
      first = end;
    }
    return matrices;
  }

  const float* bias(const Project& op) {
    if (std::ranges::none_of(op.segments, [](const auto& segment) { return segment.bias.has_value(); }))
      return nullptr;
    return small<float>(buffer(op.out).width, [&op] {
      std::vector<float> joined;
      for (const Project::Segment& segment : op.segments) {
        const std::vector<float> part =
            segment.bias ? segment.bias->to_floats() : std::vector<float>(segment.weight.rows);
        joined.insert(joined.end(), part.begin(), part.end());
      }
      return joined;
    });
  }

  const Activations& buffer(BufferId id) const { return result_.buffers[id]; }

  void add_projection(BufferId in, const std::optional<RmsNorm>& input_norm, std::vector<Matrix> matrices,
                      const Epilogue& epilogue) {
    widest_input_ = std::max(widest_input_, buffer(in).width);
    result_.ops.emplace_back(
        Projection{buffer(in), norm(input_norm), std::move(matrices), epilogue, program_.buffers[in].rows});
  }

  void add(const Embed& op) {
    result_.ops.emplace_back(EmbedArguments{.table = matrix({&op.table}), .out = buffer(op.out)});
  }

  void add(const Project& op) {
    std::vector<const Weight*> weights;
    weights.reserve(op.segments.size());
    for (const Project::Segment& segment : op.segments) weights.push_back(&segment.weight);
    const Epilogue epilogue = {.out = buffer(op.out), .bias = bias(op), .add_to_out = op.add_to_out};
    add_projection(op.in, op.norm, side_by_side(weights), epilogue);
  }

  void add(const GatedProject& op) {
    if (op.gate.type == op.up.type) {
      add_projection(op.in, op.norm, {matrix({&op.gate, &op.up}, true)},
                     {.out = buffer(op.out), .gated = true});
      return;
    }
    const Buffer& out = program_.buffers[op.out];
    if (!gate_and_up_.contains(op.out)) gate_and_up_[op.out] = activations(2 * out.width, out.rows);
    add_projection(op.in, op.norm, side_by_side({&op.gate, &op.up}), {.out = gate_and_up_[op.out]});
    result_.ops.emplace_back(Gate{{gate_and_up_[op.out], buffer(op.out)}, out.rows});
  }

  void add(const RopeStore& op) {
    const Rope& rope = program_.ropes[op.rope];
    const CacheLayer& layer = program_.cache_layers[op.cache_layer];
    result_.ops.emplace_back(RopeStoreArguments{.qkv = buffer(op.qkv),
                                                .cache = result_.caches[op.cache_layer],
                                                .query_norm = norm(op.query_norm),
                                                .key_norm = norm(op.key_norm),
                                                .key_offsets = key_channels(layer, layer.key_offsets, 0),
                                                .key_scales = key_channels(layer, layer.key_scales, 1),
                                                .turns = turns_[op.rope],
                                                .pairs = static_cast<int>(rope.frequencies.size()),
                                                .heads = op.heads,
                                                .magnitude = rope.magnitude,
                                                .adjacent_pairs = rope.pairing == Rope::Pairing::kAdjacent});
  }

  void add(const Attention& op) {
    const CachedHeads& cached = result_.caches[op.cache_layer];
    result_.ops.emplace_back(AttentionArguments{.query = buffer(op.query),
                                                .out = buffer(op.out),
                                                .cache = cached,
                                                .group = Divisor::of(op.heads / cached.kv_heads),
                                                .window = op.window > 0 ? op.window : INT_MAX,
                                                .scale = op.scale});
  }

  static void add(const ProjectHeads&) { fail("GPUs don't run latent attention; pass --device cpu"); }
  static void add(const Route&) { fail("GPUs don't run mixtures of experts; pass --device cpu"); }
  static void add(const Experts&) { fail("GPUs don't run mixtures of experts; pass --device cpu"); }

  void add(const SelectOutputs& op) {
    result_.ops.emplace_back(SelectArguments{.in = buffer(op.in), .out = buffer(op.out)});
  }
  void add(const Sample& op) {
    result_.sample = SampleArguments{
        .logits = buffer(op.logits), .scores = scratch<SampleScores>(limits_.outputs), .choices = op.choices};
  }

  const Program& program_;
  const StepLimits& limits_;
  const Allocate& allocate_;
  DeviceProgram result_;
  std::vector<const uint64_t*> turns_;
  std::map<std::string, Matrix> matrices_;
  std::map<BufferId, Activations> gate_and_up_;
  int widest_input_ = 0;
};

}  // namespace

DeviceProgram lay_out(const Program& program, const StepLimits& limits, const Family& family,
                      const Allocate& allocate) {
  return Layout(program, limits, allocate).build(family);
}

}  // namespace ruddle::gpu
