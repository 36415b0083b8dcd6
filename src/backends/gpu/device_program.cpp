#include "backends/gpu/device_program.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <map>
#include <numbers>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "backends/gpu/block_picker.h"
#include "backends/gpu/cache_pools.h"
#include "backends/gpu/delta_nets.h"
#include "backends/gpu/kernels/attention/shape.h"
#include "backends/gpu/kernels/layouts.h"
#include "backends/gpu/row_op_layout.h"
#include "backends/gpu/step_inputs.h"
#include "backends/gpu/tuning.h"
#include "base/error.h"

namespace ruddle::gpu {
namespace {

// Enough experts to fill the card with a product, and all the bays together outlast a layer's attention.
constexpr size_t kBayBytes = size_t{64} << 20;

std::vector<uint64_t> turns_per_position(const Rope& rope) {
  std::vector<uint64_t> turns;
  for (const float radians : rope.frequencies) {
    const double fraction = radians / (2 * std::numbers::pi);
    turns.push_back(static_cast<uint64_t>(std::ldexp(fraction - std::floor(fraction), 63)) * 2);
  }
  return turns;
}

// [experts][stride], times the norm's weight.
std::vector<float> weighted_router(const Route& op, size_t stride) {
  const size_t rows = op.router.rows, columns = op.router.columns;
  const std::vector<float> router = op.router.to_floats();
  const std::vector<float> norm = op.norm ? op.norm->weight.to_floats() : std::vector<float>(columns, 1);
  std::vector<float> weighted(rows * stride);
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column)
      weighted[row * stride + column] = router[row * columns + column] * norm[column];
  }
  return weighted;
}

Matrix shape_of(const std::vector<const Weight*>& weights, bool gated, int parts) {
  int rows = 0;
  for (const Weight* weight : weights) rows += weight->rows / parts;
  return {.type = weights[0]->type,
          .tiles = ceil_div(rows, kTileSize),
          .units = ceil_div(weights[0]->columns, kUnitWeights),
          .outputs = gated ? rows / 2 : rows};
}

// The weights of each of a Mixture's matrices. Only a pair of one format can be interleaved.
std::vector<std::vector<const Weight*>> matrices_of(const Experts& op) {
  if (op.gate.type == op.up.type) return {{&op.gate, &op.up}, {&op.down}};
  return {{&op.gate}, {&op.up}, {&op.down}};
}

// For the rows of one matrix or of each part: the biases of its weights, of which some may be null.
std::vector<float> biases_by_tile(const Matrix& shape, const std::vector<const Weight*>& weights,
                                  const std::vector<const Weight*>& biases, bool gated, int parts) {
  const size_t padded_rows = static_cast<size_t>(shape.tiles) * kTileSize;
  std::vector<float> laid_out(parts * padded_rows);
  size_t first = 0;
  for (size_t i = 0; i < weights.size(); ++i) {
    const size_t rows = weights[i]->rows / parts;
    const std::vector<float> values = biases[i] != nullptr ? biases[i]->to_floats() : std::vector<float>();
    for (size_t index = 0; index < values.size(); ++index) {
      const size_t row = index % rows;
      const size_t place =
          gated ? row / kGatedRows * kTileSize + i * kGatedRows + row % kGatedRows : first + row;
      laid_out[index / rows * padded_rows + place] = values[index];
    }
    first += rows;
  }
  return laid_out;
}

class Layout {
 public:
  Layout(const Program& program, const StepLimits& limits, const Family& family, const Allocate& allocate)
      : program_(program),
        limits_(limits),
        family_(family),
        memory_(allocate, result_.small_uploads),
        row_ops_(program, result_, memory_) {}

  DeviceProgram build() && {
    result_.step_inputs = memory_.scratch<std::byte>(StepInputLayout(program_, limits_).capacity);
    for (const Buffer& buffer : program_.buffers)
      result_.buffers.push_back(activations(buffer.width, buffer.rows));
    for (const CacheLayer& layer : program_.cache_layers) result_.caches.push_back(cache(layer));
    for (const StateLayer& layer : program_.state_layers) result_.states.push_back(state(layer));
    for (const Rope& rope : program_.ropes) {
      turns_.push_back(
          memory_.small<uint64_t>(rope.frequencies.size(), [&rope] { return turns_per_position(rope); }));
    }
    for (const Op& op : program_.ops) {
      result_.op_starts.push_back(result_.ops.size());
      result_.op_drafts.push_back(op.drafts);
      std::visit([&](const auto& kind) { add(kind); }, op.kind);
    }
    result_.op_starts.push_back(result_.ops.size());
    if (!result_.hosted.empty()) add_dock();

    result_.staged_operands =
        memory_.scratch<char>(std::max(staged_tiles_ * staged_tile_bytes(Operands::kF16), chunk_bytes_));
    result_.row_scales = memory_.scratch<float>(token_tiles_ * kTileSize);
    if (picks_ > 0) {
      result_.placements = memory_.scratch<Placement>(picks_);
      result_.runs = memory_.scratch<TokenRun>(token_tiles_);
    }
    result_.sampled = memory_.scratch<Token>(Backend::kStepsInFlight * limits_.outputs);
    result_.workspace = memory_.scratch<std::byte>(kWorkspaceBytes);
    result_.arrivals = memory_.scratch<uint32_t>(kArrivalCounters);
    return std::move(result_);
  }

 private:
  Activations activations(int width, Buffer::Rows rows) {
    const int stride = round_up(width, kRowAlignment);
    const size_t count = rows == Buffer::Rows::kTokens ? limits_.rows : limits_.outputs;
    return {memory_.scratch<float>(count * stride), stride, width};
  }

  // A row for each token and pick. Layers of one shape share it.
  Activations pick_rows(std::string_view use, int picks, int width) {
    const auto [entry, is_new] = pick_rows_.try_emplace({use, picks, width});
    const int stride = round_up(width, kRowAlignment);
    if (is_new)
      entry->second = {memory_.scratch<float>(static_cast<size_t>(limits_.rows) * picks * stride), stride,
                       width};
    return entry->second;
  }

  void reserve_staging(size_t token_tiles, int width) {
    token_tiles_ = std::max(token_tiles_, token_tiles);
    staged_tiles_ = std::max(staged_tiles_, token_tiles * ceil_div(width, kChunkWeights));
  }

  // A part's last block reads on past its own tiles.
  void reserve_picks(int token_picks, int parts, int width) {
    const int picks = limits_.rows * token_picks;
    picks_ = std::max(picks_, picks);
    reserve_staging(most_runs(picks, parts, kTileSize) + widest_block(family_), width);
  }

  CachedLayer cache(const CacheLayer& layer) {
    CachedHeads cached = describe_cache(layer, family_, limits_.exact_pages > 0);
    const auto allocate_pool = [&](int pool, int pages) {
      cached.pools[pool].pages =
          memory_.zeroed<char>(pages * page_bytes(cached, pool), &Footprint::cache_bytes);
    };
    allocate_pool(kMainPool, pages_in(home_pool(layer), limits_));
    if (cached.has_exact_pool()) allocate_pool(kExactPool, limits_.exact_pages);
    const size_t key_bytes = layer.block_key_bytes(kPageTokens);
    float* keys = key_bytes == 0 ? nullptr
                                 : memory_.zeroed<float>(limits_.pages * key_bytes / sizeof(float),
                                                         &Footprint::cache_bytes);
    return {cached, home_pool(layer), keys, key_bytes};
  }

  StateSlots state(const StateLayer& layer) {
    const int slot_values = round_up(kRingRows * layer.row_width, 4) + round_up(layer.other_values, 4);
    return {memory_.zeroed<float>(static_cast<size_t>(limits_.states) * slot_values, &Footprint::cache_bytes),
            layer.row_width, slot_values};
  }

  // One of a layer's key_offsets and key_scales, which the kernel takes both or neither.
  const float* key_channels(const CacheLayer& layer, const std::vector<float>& values, float neutral) {
    if (layer.key_offsets.empty() && layer.key_scales.empty()) return nullptr;
    const size_t count = static_cast<size_t>(layer.kv_heads) * layer.head_size;
    return memory_.small<float>(
        count, [=, &values] { return values.empty() ? std::vector(count, neutral) : values; });
  }

  static std::string key_of(const std::vector<const Weight*>& weights, bool gated) {
    std::string key = gated ? "gated" : "stacked";
    for (const Weight* weight : weights) key += '\0' + weight->name;
    return key;
  }

  // The same part of each of some weights of one format, one below the other or, if gated, interleaved.
  Matrix pack(const std::vector<const Weight*>& weights, bool gated, int part, int parts,
              uint64_t Footprint::* counted_as = &Footprint::weights_bytes) {
    Matrix packed = shape_of(weights, gated, parts);
    packed.packed = memory_.zeroed<char>(packed_bytes(packed), counted_as);
    int first_row = 0, side = 0;
    for (const Weight* weight : weights) {
      result_.weight_uploads.push_back(
          {weight, packed, gated ? 0 : first_row, gated ? side++ : -1, part, parts});
      first_row += weight->rows / parts;
    }
    return packed;
  }

  // Tied weights are stored once.
  Matrix matrix(const std::vector<const Weight*>& weights, bool gated = false) {
    const auto [entry, is_new] = matrices_.try_emplace(key_of(weights, gated));
    if (is_new) entry->second = pack(weights, gated, 0, 1);
    return entry->second;
  }

  // Kernels find each part through the table, so the parts can lie anywhere.
  Parts parts(const std::vector<const Weight*>& weights, int count, bool gated = false) {
    const auto [entry, is_new] = parts_.try_emplace({key_of(weights, gated), count});
    Parts& result = entry->second;
    if (!is_new) return result;
    std::vector<uint64_t> addresses;
    for (int part = 0; part < count; ++part) {
      result.matrix = pack(weights, gated, part, count);
      addresses.push_back(reinterpret_cast<uintptr_t>(std::exchange(result.matrix.packed, nullptr)));
    }
    result.addresses = memory_.small<uint64_t>(count, [addresses] { return addresses; });
    return result;
  }

  const float* bias(const Matrix& shape, const std::vector<const Weight*>& weights,
                    const std::vector<const Weight*>& biases, bool gated = false, int parts = 1) {
    if (std::ranges::count(biases, nullptr) == std::ssize(biases)) return nullptr;
    return memory_.small<float>(static_cast<size_t>(parts) * shape.tiles * kTileSize,
                                [=] { return biases_by_tile(shape, weights, biases, gated, parts); });
  }

  // Neighbours of one format share a matrix, and so a launch. Each weight has a bias, or null.
  std::vector<Matrix> side_by_side(const std::vector<const Weight*>& weights,
                                   const std::vector<const Weight*>& biases, int first_output = 0) {
    std::vector<Matrix> matrices;
    for (size_t next = 0; next < weights.size();) {
      std::vector<const Weight*> own, own_biases;
      for (const WeightType type = weights[next]->type; next < weights.size() && weights[next]->type == type;
           ++next) {
        own.push_back(weights[next]);
        own_biases.push_back(biases[next]);
      }
      Matrix& joined = matrices.emplace_back(matrix(own));
      joined.bias = bias(joined, own, own_biases);
      joined.first_output = first_output;
      first_output += joined.outputs;
    }
    return matrices;
  }

  const Activations& buffer(BufferId id) const { return result_.buffers[id]; }

  void add_projection(BufferId in, const std::optional<RmsNorm>& input_norm, std::vector<Matrix> matrices,
                      const Epilogue& epilogue) {
    reserve_staging(round_up(ceil_div(limits_.rows, kTileSize), widest_block(family_)), buffer(in).width);
    result_.ops.emplace_back(Projection{buffer(in), memory_.norm(input_norm), std::move(matrices), epilogue,
                                        program_.buffers[in].rows});
  }

  void add(const Embed& op) {
    result_.ops.emplace_back(
        EmbedArguments{.table = matrix({&op.table}), .out = buffer(op.out), .scale = op.scale});
    if (op.positions) result_.ops.emplace_back(row_ops_.positions_of(op));
  }

  void add(const Project& op) {
    std::vector<const Weight*> weights, biases;
    for (const Project::Segment& segment : op.segments) {
      weights.push_back(&segment.weight);
      biases.push_back(segment.bias ? &*segment.bias : nullptr);
    }
    add_projection(op.in, op.norm, side_by_side(weights, biases, op.out_column),
                   {.out = buffer(op.out), .add_to_out = op.add_to_out});
  }

  void add(const GatedProject& op) {
    if (op.gate.type == op.up.type) {
      add_projection(op.in, op.norm, {matrix({&op.gate, &op.up}, true)},
                     {.out = buffer(op.out), .gated = true, .gating = op.gating});
      return;
    }
    const Buffer& out = program_.buffers[op.out];
    const auto [entry, is_new] = gate_and_up_.try_emplace(op.out);
    Activations& both = entry->second;
    if (is_new) both = activations(2 * out.width, out.rows);
    add_projection(op.in, op.norm, side_by_side({&op.gate, &op.up}, {nullptr, nullptr}), {.out = both});
    result_.ops.emplace_back(row_ops_.gate({both, both, out.width, op.gating, buffer(op.out)}, op.out));
  }

  void add(const RopeStore& op) {
    const Rope& rope = program_.ropes[op.rope];
    const CacheLayer& layer = program_.cache_layers[op.cache_layer];
    const CachedHeads& cached = result_.caches[op.cache_layer].heads;
    result_.ops.emplace_back(RopeStoreArguments{
        .qkv = buffer(op.qkv),
        .cache = cached,
        .norms = {memory_.norm(op.key_norm), memory_.norm(op.value_norm), memory_.norm(op.query_norm)},
        .key_offsets = key_channels(layer, layer.key_offsets, 0),
        .key_scales = key_channels(layer, layer.key_scales, 1),
        .turns = turns_[op.rope],
        .pairs = static_cast<int>(rope.frequencies.size()),
        .first_turned = rope.first_channel,
        .key_norm_width = op.key_norm ? op.key_norm->weight.columns : 0,
        .heads = op.heads,
        .query_step = (op.gated ? 2 : 1) * layer.head_size,
        .stored_heads = op.queries_only ? 0 : cached.source_sides * cached.kv_heads,
        .magnitude = rope.magnitude,
        .query_growth = op.query_growth,
        .growth_span = op.growth_span,
        .adjacent_pairs = rope.pairing == Rope::Pairing::kAdjacent,
        .in_window_pages = layer.window > 0});
  }

  void add(const Attention& op) {
    const CachedHeads& cached = result_.caches[op.cache_layer].heads;
    if (op.bidirectional && cached.padded_head_size != kEncoderHeadSize) {
      fail(
          "the GPU kernels take an encoder's heads of up to {} channels, and this model's have {}; use "
          "--device cpu",
          kEncoderHeadSize, cached.head_size);
    }
    const int window = op.bidirectional ? kWholeSequence : op.window > 0 ? op.window : INT_MAX;
    if (op.blocks) result_.ops.emplace_back(lay_out_block_marks(op, program_, seen_keys(), result_));
    const AttentionArguments arguments = {.query = buffer(op.query),
                                          .out = buffer(op.out),
                                          .cache = cached,
                                          .group = Divisor::of(op.heads / cached.kv_heads),
                                          .window = window,
                                          .scale = op.scale,
                                          .query_step = (op.gated ? 2 : 1) * cached.head_size,
                                          .sinks = memory_.floats(op.sinks),
                                          .seen = op.blocks ? seen_keys() : SeenKeys{}};
    result_.ops.emplace_back(PagedAttention{arguments, RunKind::of(op, program_)});
  }

  // Layers share them.
  SeenKeys seen_keys() {
    if (seen_keys_.rows == 0) {
      seen_keys_ = {memory_.scratch<uint32_t>(static_cast<size_t>(limits_.pages_per_sequence) * limits_.rows),
                    limits_.rows};
    }
    return seen_keys_;
  }

  void add(const PickBlocks& op) {
    result_.ops.emplace_back(lay_out_block_picker(op, program_, limits_, turns_[op.rope], result_, memory_));
  }

  void add(const Convolve& op) {
    result_.ops.emplace_back(row_ops_.of(op));
    add(Remember{op.in, op.state_layer});
  }

  static void add(const EmbedNgrams& op) { fail("{} must stay in RAM; place it on the CPU", op.table.name); }

  void add(const DeltaNet& op) {
    result_.ops.emplace_back(lay_out_delta_net(op, result_, memory_));
    chunk_bytes_ = std::max(chunk_bytes_, delta_chunk_bytes(op, limits_));
  }

  void add(const ProjectHeads& op) {
    Activations in = buffer(op.in);
    in.width = op.weight.columns;
    reserve_picks(op.heads, op.heads, in.width);
    const bool is_aligned = in.width % kRowAlignment == 0 && op.kept % 4 == 0;
    result_.ops.emplace_back(
        HeadProjection{in, is_aligned ? Activations{} : pick_rows("heads", op.heads, in.width),
                       parts({&op.weight}, op.heads), op.heads, op.kept, buffer(op.out)});
  }

  void add(const Route& op) {
    const Routing& routing = op.routing;
    const Activations& in = buffer(op.in);
    const int experts = op.router.rows;
    const float* router =
        memory_.small<float>(static_cast<size_t>(experts) * in.stride,
                             [&op, stride = in.stride] { return weighted_router(op, stride); });
    result_.ops.emplace_back(
        RouteArguments{.in = in,
                       .norm = memory_.norm(op.norm),
                       .normed = op.normed ? buffer(*op.normed) : Activations{},
                       .choices = buffer(op.choices),
                       .router = router,
                       .bias = memory_.floats(op.bias),
                       .logit_bias = memory_.floats(op.logit_bias),
                       .expert_scales = memory_.floats(op.expert_scales),
                       .experts = experts,
                       .used = routing.used,
                       .groups = routing.groups,
                       .used_groups = routing.used_groups,
                       .group_size = experts / routing.groups,
                       .scale = routing.scale,
                       .sigmoid = routing.score == Routing::Score::kSigmoid,
                       .sums_best_two = routing.group_rank == Routing::GroupRank::kSumOfBestTwo,
                       .normalize = routing.normalize});
  }

  void add_biases(const Experts& op, const Experts::Biases& biases, Mixture& mixture) {
    Matrix &gate = mixture.gate_and_up.front().matrix, &up = mixture.gate_and_up.back().matrix;
    if (&gate == &up) {
      gate.bias = bias(gate, {&op.gate, &op.up}, {&biases.gate, &biases.up}, true, op.count);
    } else {
      gate.bias = bias(gate, {&op.gate}, {&biases.gate}, false, op.count);
      up.bias = bias(up, {&op.up}, {&biases.up}, false, op.count);
    }
    mixture.down_biases = memory_.floats(biases.down);
  }

  // `matrices` as matrices_of() lists them.
  Mixture mixture_of(const Experts& op, const std::vector<Parts>& matrices) {
    const int hidden = op.hidden_width();
    Mixture mixture = {.in = buffer(op.in),
                       .choices = buffer(op.choices),
                       .experts = op.count,
                       .used = op.used,
                       .gate_and_up = {matrices.begin(), matrices.end() - 1},
                       .down = matrices.back(),
                       .hidden = pick_rows("hidden", op.used, hidden),
                       .products = pick_rows("products", op.used, buffer(op.out).width),
                       .out = buffer(op.out),
                       .gating = op.gating};
    if (op.biases) add_biases(op, *op.biases, mixture);
    if (mixture.gate_and_up.size() == 2) {
      mixture.gate_and_up[1].matrix.first_output = hidden;
      mixture.before_gating = pick_rows("before gating", op.used, 2 * hidden);
    }
    reserve_picks(op.used, op.count, std::max(hidden, mixture.in.width));
    return mixture;
  }

  void add(const Experts& op) {
    if (op.hosted) return add_hosted(op);
    std::vector<Parts> matrices;
    for (const auto& weights : matrices_of(op))
      matrices.push_back(parts(weights, op.count, weights.size() == 2));
    result_.ops.emplace_back(mixture_of(op, matrices));
  }

  void add_hosted(const Experts& op) {
    HostedMixture hosted = {.op = &op};
    std::vector<uint64_t> tables;
    for (const auto& weights : matrices_of(op)) {
      const bool gated = weights.size() == 2;
      HostedMatrix& matrix = hosted.matrices.emplace_back(weights, shape_of(weights, gated, op.count));
      for (int slot = 0; slot < op.cached; ++slot)
        matrix.slots.push_back(pack(weights, gated, slot, op.count, &Footprint::expert_cache_bytes).packed);
      matrix.zeros = op.cached > 0 ? zeros(packed_bytes(matrix.shape)) : nullptr;
      for (int expert = 0; expert < op.count; ++expert)
        tables.push_back(
            reinterpret_cast<uintptr_t>(expert < op.cached ? matrix.slots[expert] : matrix.zeros));
    }
    hosted.tables = memory_.small<uint64_t>(tables.size(), [tables] { return tables; });
    std::vector<Parts> matrices(hosted.matrices.size());
    for (size_t i = 0; i < matrices.size(); ++i)
      matrices[i] = {hosted.matrices[i].shape,
                     hosted.tables == nullptr ? nullptr : hosted.tables + i * op.count};
    hosted.mixture = mixture_of(op, matrices);
    hosted.mixture.absent = hosted.matrices.back().zeros;
    result_.hosted.emplace(static_cast<int>(result_.op_starts.size()) - 1, std::move(hosted));
  }

  char* zeros(size_t bytes) {
    const auto [entry, is_new] = zeros_.try_emplace(bytes);
    if (is_new) entry->second = memory_.scratch<char>(bytes);
    return entry->second;
  }

  void add_dock() {
    ExpertDock& dock = result_.dock;
    int experts = 0;
    for (const auto& [index, hosted] : result_.hosted) {
      const size_t expert = hosted.op->expert_bytes();
      experts = std::max(experts, hosted.op->count);
      dock.bay_bytes = std::max(
          {dock.bay_bytes, expert, std::min(kBayBytes, expert * hosted.op->count / ExpertDock::kBays)});
      for (const HostedMatrix& matrix : hosted.matrices)
        dock.packed_bytes = std::max({dock.packed_bytes, dock.bay_bytes, packed_bytes(matrix.shape)});
    }
    // Each tensor's experts start on a boundary of their own.
    dock.bay_bytes += kBayAlignment * 3;
    for (char*& bay : dock.bays) bay = memory_.scratch<char>(dock.bay_bytes);
    dock.packed = memory_.scratch<char>(dock.packed_bytes);
    for (uint64_t*& table : dock.tables) table = memory_.scratch<uint64_t>(experts);
  }

  void add(const auto& op) {
    if constexpr (requires { row_ops_.of(op); }) {
      result_.ops.emplace_back(row_ops_.of(op));
    } else {
      fail("the GPU has no kernel for one of this model's ops; use --device cpu");
    }
  }

  void add(const SelectOutputs& op) {
    result_.ops.emplace_back(SelectArguments{.in = buffer(op.in), .out = buffer(op.out)});
  }
  void add(const Sample& op) {
    result_.sample = SampleArguments{.logits = buffer(op.logits),
                                     .scores = memory_.scratch<SampleScores>(limits_.outputs),
                                     .choices = op.choices};
  }

  const Program& program_;
  const StepLimits& limits_;
  const Family& family_;
  DeviceProgram result_;
  LayoutMemory memory_;
  RowOpLayout row_ops_;
  std::vector<const uint64_t*> turns_;
  std::map<std::string, Matrix> matrices_;
  std::map<BufferId, Activations> gate_and_up_;
  std::map<std::pair<std::string, int>, Parts> parts_;
  std::map<std::tuple<std::string_view, int, int>, Activations> pick_rows_;
  std::map<size_t, char*> zeros_;
  SeenKeys seen_keys_ = {};
  // The most that any op needs.
  size_t token_tiles_ = 0;
  size_t staged_tiles_ = 0;
  size_t chunk_bytes_ = 0;
  int picks_ = 0;
};

}  // namespace

size_t packed_bytes(const Matrix& matrix) {
  return static_cast<size_t>(matrix.tiles) * matrix.units * unit_bytes(matrix.type);
}

DeviceProgram lay_out(const Program& program, const StepLimits& limits, const Family& family,
                      const Allocate& allocate) {
  return Layout(program, limits, family, allocate).build();
}

}  // namespace ruddle::gpu
