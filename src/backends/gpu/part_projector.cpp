#include "backends/gpu/part_projector.h"

#include <algorithm>

#include "backends/gpu/kernels/layouts.h"

namespace ruddle::gpu {
namespace {

constexpr int kAddressBytes = kMatvecThreads * sizeof(uint64_t);
// A layer's heads are small enough to stay in cache between tokens, and tiles take two more launches.
constexpr int kHeadMatvecTokens = 4;

// Where gate and up go.
Epilogue gate_and_up_epilogue(const Mixture& mixture) {
  const bool gated = mixture.gate_and_up.size() == 1;
  return {.out = gated ? mixture.hidden : mixture.before_gating, .gated = gated, .gating = mixture.gating};
}

// The same memory as one row for each token.
Activations side_by_side(const Activations& pick_rows, int picks) {
  return {pick_rows.values, pick_rows.stride * picks, pick_rows.width};
}

}  // namespace

PartProjector::PartProjector(Gpu& gpu, const DeviceProgram& program)
    : gpu_(gpu), program_(program), tiles_(gpu, program) {
  for (const DeviceOp& op : program.ops) {
    if (const auto* mixture = std::get_if<Mixture>(&op)) {
      load_kernels(*mixture);
    } else if (const auto* projection = std::get_if<HeadProjection>(&op)) {
      load_kernels(projection->parts);
      place_heads_ = gpu.kernel("arrange", "place_heads");
    }
  }
  for (const auto& [index, hosted] : program.hosted) load_kernels(hosted.mixture);
}

void PartProjector::load_kernels(const Mixture& mixture) {
  for (const Parts& parts : mixture.gate_and_up) load_kernels(parts);
  load_kernels(mixture.down);
  sort_ = gpu_.kernel("arrange", "sort_by_expert");
  combine_ = gpu_.kernel("arrange", "combine_experts");
  add_biases_ = gpu_.kernel("arrange", "add_expert_biases");
  gate_ = gpu_.kernel("rows", "apply_gate");
}

void PartProjector::load_kernels(const Parts& parts) {
  if (weight_format(parts.matrix.type).quantized) matvec_ = gpu_.kernel("matvec_parts", "matvec_parts");
  tiles_.load_kernels(parts.matrix.type);
}

void PartProjector::launch(const Mixture& mixture, int tokens) const {
  // Sorting gains nothing while few tokens share an expert.
  const int most_tokens = gpu_.family().matvec_tokens * std::max(mixture.experts / (2 * mixture.used), 1);
  if (tokens <= most_tokens && fits_matvec(mixture.down, mixture.used) &&
      std::ranges::all_of(mixture.gate_and_up, [&](const Parts& parts) { return fits_matvec(parts); })) {
    launch_each_pick(mixture, tokens);
  } else {
    launch_sorted(mixture, tokens, [&](const auto&... arguments) { tiles_.launch(arguments...); });
  }
  launch_down_biases(mixture, tokens, mixture.absent);
}

void PartProjector::launch_supplied(const Mixture& mixture, int tokens, const Supply& supply) const {
  size_t next = 0;
  launch_sorted(
      mixture, tokens,
      [&](const TileProducts::Batch& batch, std::span<const Parts> matrices, const Epilogue& epilogue) {
        for (const Parts& parts : matrices) {
          tiles_.stage(batch, parts.matrix.type);
          supply(next++, [&](const uint64_t* addresses) {
            tiles_.multiply(batch, {parts.matrix, addresses}, epilogue);
          });
        }
      });
  launch_down_biases(mixture, tokens, nullptr);
}

void PartProjector::launch(const HeadProjection& projection, int tokens) const {
  const int in_step = projection.in.width + projection.kept;
  const int out_step = projection.parts.matrix.outputs + projection.kept;
  const bool in_place = projection.aligned.values == nullptr;
  if (tokens <= kHeadMatvecTokens && in_place && fits_matvec(projection.parts)) {
    launch_matvec({.in = projection.in,
                   .parts = projection.parts,
                   .in_step = in_step,
                   .out_step = out_step,
                   .kept = projection.kept,
                   .epilogue = {.out = projection.out}},
                  tokens, projection.heads);
    return;
  }
  TileProducts::Batch batch =
      batch_of(in_place ? projection.in : projection.aligned, tokens, projection.heads, projection.heads);
  batch.stage.in_step = in_place ? in_step : 0;
  batch.stage.reads_picks = !in_place;
  batch.out_step = out_step;
  batch.token_blocks = projection.heads * ceil_div(tokens, batch.shape->token_tiles * kTileSize);
  const PlaceHeadsArguments placing = {
      projection.in,      projection.out,       in_step, out_step, projection.kept,
      projection.aligned, arrangement_of(batch)};
  gpu_.driver().launch({place_heads_, {tokens}, kRowThreads}, &placing);
  tiles_.launch(batch, {&projection.parts, 1}, {.out = projection.out});
}

// A row that fits in shared memory has fewer units than its block has threads.
bool PartProjector::fits_matvec(const Parts& parts, int summed_picks) const {
  return weight_format(parts.matrix.type).quantized &&
         matvec_shape(gpu_, parts.matrix.units * summed_picks, kAddressBytes + grid_bytes(parts.matrix.type))
             .has_value();
}

void PartProjector::launch_matvec(PartMatvecArguments arguments, int tokens, int picks) const {
  const Matrix& matrix = arguments.parts.matrix;
  const MatvecShape shape = *matvec_shape(gpu_, matrix.units * std::max(arguments.summed_picks, 1),
                                          kAddressBytes + grid_bytes(matrix.type));
  arguments.part_units = Divisor::of(matrix.units);
  arguments.rounds = shape.rounds;
  // Only as many blocks as run at once, so that each quantizes the input once for many tiles.
  arguments.blocks = std::clamp(shape.resident_blocks / (tokens * picks), 1, matrix.tiles);
  gpu_.driver().launch({matvec_, {arguments.blocks, tokens, picks}, shape.threads, shape.shared_bytes},
                       &arguments);
}

void PartProjector::launch_each_pick(const Mixture& mixture, int tokens) const {
  Epilogue epilogue = gate_and_up_epilogue(mixture);
  const int out_step = epilogue.out.stride;
  epilogue.out = side_by_side(epilogue.out, mixture.used);
  for (const Parts& parts : mixture.gate_and_up) {
    launch_matvec({.in = mixture.in,
                   .choices = mixture.choices,
                   .parts = parts,
                   .out_step = out_step,
                   .epilogue = epilogue},
                  tokens, mixture.used);
  }
  launch_gating(mixture, tokens);
  launch_matvec({.in = side_by_side(mixture.hidden, mixture.used),
                 .choices = mixture.choices,
                 .parts = mixture.down,
                 .summed_picks = mixture.used,
                 .in_step = mixture.hidden.stride,
                 .epilogue = {.out = mixture.out, .add_to_out = true}},
                tokens, 1);
}

// `multiply` does the job of TileProducts::launch.
template <class Multiply>
void PartProjector::launch_sorted(const Mixture& mixture, int tokens, const Multiply& multiply) const {
  TileProducts::Batch batch = batch_of(mixture.in, tokens, mixture.used, mixture.experts);
  const SortArguments sorting = {mixture.choices, mixture.experts, arrangement_of(batch)};
  gpu_.driver().launch({sort_, {}, kSortThreads, kSortSharedBytes}, &sorting);
  multiply(batch, std::span(mixture.gate_and_up), gate_and_up_epilogue(mixture));
  launch_gating(mixture, tokens);
  batch.stage.in = mixture.hidden;
  batch.stage.reads_picks = true;
  multiply(batch, std::span(&mixture.down, 1), Epilogue{.out = mixture.products});
  const CombineArguments combining = {mixture.products, program_.placements, mixture.choices, mixture.used,
                                      mixture.out};
  gpu_.driver().launch({combine_, {tokens, ceil_div(mixture.out.width, kRowThreads)}, kRowThreads},
                       &combining);
}

void PartProjector::launch_gating(const Mixture& mixture, int tokens) const {
  if (mixture.gate_and_up.size() == 1) return;
  const Activations& both = mixture.before_gating;
  const GateArguments arguments = {both, both, mixture.hidden.width, mixture.gating, mixture.hidden};
  gpu_.driver().launch(
      {gate_, {tokens * mixture.used, ceil_div(mixture.hidden.width, kRowThreads)}, kRowThreads}, &arguments);
}

void PartProjector::launch_down_biases(const Mixture& mixture, int tokens, const char* absent) const {
  if (mixture.down_biases == nullptr) return;
  const ExpertBiasArguments arguments = {.choices = mixture.choices,
                                         .used = mixture.used,
                                         .biases = mixture.down_biases,
                                         .addresses = absent != nullptr ? mixture.down.addresses : nullptr,
                                         .absent = reinterpret_cast<uintptr_t>(absent),
                                         .out = mixture.out};
  gpu_.driver().launch({add_biases_, {tokens, ceil_div(mixture.out.width, kRowThreads)}, kRowThreads},
                       &arguments);
}

// Sized for the worst routing. Blocks that the real one doesn't need end at once.
TileProducts::Batch PartProjector::batch_of(const Activations& in, int tokens, int picks, int parts) const {
  // Many experts get more than the mean, and a second block would read their weights again.
  const GemmShape& shape = tiles_.shape_for(picks == parts ? tokens : 3 * tokens * picks / (2 * parts));
  return {.stage = {.in = in, .placements = program_.placements, .picks = picks},
          .tokens = tokens,
          .shape = &shape,
          .token_tiles = most_runs(tokens * picks, parts, kTileSize) + shape.token_tiles - 1,
          .token_blocks = most_runs(tokens * picks, parts, shape.token_tiles * kTileSize),
          .runs = program_.runs};
}

Arrangement PartProjector::arrangement_of(const TileProducts::Batch& batch) const {
  return {.placements = program_.placements,
          .runs = program_.runs,
          .run_count = batch.token_blocks,
          .run_tokens = Divisor::of(batch.shape->token_tiles * kTileSize),
          .picks = Divisor::of(batch.stage.picks),
          .tokens = batch.tokens};
}

}  // namespace ruddle::gpu
