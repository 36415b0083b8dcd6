#include "backends/gpu/hosted_experts.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/expert_costs.h"
#include "backends/gpu/kernels/layouts.h"
#include "backends/gpu/weight_upload.h"
#include "base/error.h"
#include "base/log.h"
#include "base/units.h"

namespace ruddle::gpu {
namespace {

static_assert(2 * kMaxUsedExperts <= kRowThreads, "the first block of hand_over takes a row's choices");

float* floats(const Owned<std::byte>& memory) { return reinterpret_cast<float*>(memory.get()); }

uint64_t address_of(const char* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace

HostedExperts::HostedExperts(Gpu& gpu, const DeviceProgram& program, const PartProjector& parts,
                             ExpertHost& host, const StepLimits& limits, const HostingPolicy& policy)
    : gpu_(gpu),
      driver_(gpu.driver()),
      dock_(program.dock),
      parts_(parts),
      host_(host),
      hand_over_(gpu.kernel("rows", "hand_over")),
      take_back_(gpu.kernel("rows", "take_back")),
      link_(gpu, program, host),
      swap_margin_(policy.swap_margin),
      handed_over_(driver_.create_event()) {
  size_t width = 0;
  for (const auto& [index, hosted] : program.hosted) {
    const Experts& op = *hosted.op;
    layers_.emplace(index,
                    Layer{hosted, ExpertUsage(op.count, op.cached),
                          driver_.allocate_pinned(sizeof(uint64_t) * hosted.matrices.size() * op.count)});
    width = std::max<size_t>(width, op.gate.columns);
  }
  inputs_ = driver_.allocate_pinned(sizeof(float) * limits.rows * width);
  sums_ = driver_.allocate_pinned(sizeof(float) * limits.rows * width);
  choices_ = driver_.allocate_pinned(sizeof(float) * limits.rows * 2 * kMaxUsedExperts);
  choose_streaming(limits, policy);
}

void HostedExperts::choose_streaming(const StepLimits& limits, const HostingPolicy& policy) {
  std::vector<const Experts*> ops;
  ops.reserve(layers_.size());
  for (const auto& [index, layer] : layers_) ops.push_back(layer.laid_out.op);
  for (const Experts* op : ops) link_.pin(*op);
  log_debug("{} of the experts in RAM are pinned; any others travel through staging buffers",
            format_bytes(link_.pinned_bytes()));
  if (policy.streamed_rows) {
    if (*policy.streamed_rows > 0) least_streamed_rows_ = *policy.streamed_rows;
    return;
  }
  ExpertCosts costs = measure_cpu_costs(host_, ops, limits.rows);
  // The last is the least likely to be pinned.
  costs.send = link_.measure(*ops.back());
  const std::optional<int> rows = costs.break_even(limits.rows, ops.front()->count, ops.front()->used);
  least_streamed_rows_ = rows.value_or(least_streamed_rows_);
  log_info("the link carries {:.1f} GB/s and the CPU reads {:.1f} GB/s, so {} experts to the GPU",
           1e-9 / costs.send, 1e-9 / costs.read,
           rows ? fmt::format("a step of {} tokens or more sends", *rows) : "no step sends");
}

void HostedExperts::hand_over(int op, int rows) const {
  const Mixture& mixture = layers_.at(op).laid_out.mixture;
  const HandOverArguments arguments = {mixture.in, mixture.choices, floats(inputs_), floats(choices_)};
  driver_.launch({hand_over_, {rows, ceil_div(mixture.in.width, kRowThreads)}, kRowThreads}, &arguments);
}

void HostedExperts::start_hits(int op, int rows) {
  driver_.mark(handed_over_.get());
  const HostedMixture& hosted = layers_.at(op).laid_out;
  if (hosted.op->cached > 0) parts_.launch(hosted.mixture, rows);
}

void HostedExperts::compute_misses(int op, int rows) {
  Layer& layer = layers_.at(op);
  const Experts& experts = *layer.laid_out.op;
  layer.usage.age(rows);
  driver_.wait(handed_over_.get());
  for (int row = 0; row < rows; ++row) {
    for (float& choice : std::span(floats(choices_) + row * 2 * experts.used, experts.used)) {
      if (!(choice >= 0 && choice < static_cast<float>(experts.count)))
        fail("the GPU chose expert {} of {}; use --device cpu, and `ruddle doctor --test`", choice,
             experts.count);
      const auto expert = static_cast<int>(choice);
      const bool hit = layer.usage.slot_of(expert) != ExpertUsage::kNoSlot;
      layer.usage.count_use(expert);
      ++(hit ? traffic_.hits : traffic_.misses);
      if (hit) choice = kChoiceElsewhere;
    }
  }
  host_.run(experts, rows, floats(inputs_), floats(choices_), floats(sums_));
}

void HostedExperts::take_back(int op, int rows) const {
  const TakeBackArguments arguments = {floats(sums_), layers_.at(op).laid_out.mixture.out};
  driver_.launch({take_back_, {rows, ceil_div(arguments.out.width, kRowThreads)}, kRowThreads}, &arguments);
}

// `count` of a layer's `experts`, which lie one after another in each of `tensors` and will in `packed`.
void HostedExperts::repack(const HostedMatrix& matrix, int experts, std::span<const char* const> tensors,
                           char* packed, int count) {
  Matrix target = matrix.shape;
  target.packed = packed;
  for (int side = 0; side < std::ssize(matrix.weights); ++side) {
    const Weight part = matrix.weights[side]->part(0, experts);
    launch_repack(gpu_,
                  {.source = tensors[side],
                   .matrix = target,
                   .rows = part.rows,
                   .columns = part.columns,
                   .gated_side = matrix.weights.size() == 2 ? side : -1,
                   .source_step = part.bytes(),
                   .packed_step = packed_bytes(target)},
                  count);
  }
}

void HostedExperts::stream(int op, int rows) {
  finish_swaps();  // Their bay is needed.
  const Layer& layer = layers_.at(op);
  std::vector<int> missing;
  for (int expert = 0; expert < layer.laid_out.op->count; ++expert) {
    if (layer.usage.slot_of(expert) == ExpertUsage::kNoSlot) missing.push_back(expert);
  }
  parts_.launch_supplied(layer.laid_out.mixture, rows, [&](size_t matrix, const auto& multiply) {
    stream_matrix(layer, layer.laid_out.matrices[matrix], missing, multiply);
  });
  ++traffic_.streamed_layers;
}

void HostedExperts::stream_matrix(const Layer& layer, const HostedMatrix& matrix,
                                  std::span<const int> missing,
                                  const std::function<void(const uint64_t*)>& multiply) {
  const int experts = layer.laid_out.op->count;
  const size_t packed_each = packed_bytes(matrix.shape);
  const size_t stored_each = matrix.weights.size() * matrix.weights[0]->bytes() / experts;
  const size_t most = std::min(link_.capacity() / stored_each, dock_.packed_bytes / packed_each);
  // Equal lots, as a small last one would leave the card half empty. The cached experts join the first.
  const size_t lots = std::max<size_t>(ceil_div(missing.size(), most), 1);
  for (size_t index = 0; index < lots; ++index) {
    const size_t first = missing.size() * index / lots;
    const std::span lot = missing.subspan(first, missing.size() * (index + 1) / lots - first);
    ExpertLink::Shipment shipment = link_.start();
    std::vector<const char*> tensors;
    tensors.reserve(matrix.weights.size());
    for (const Weight* tensor : matrix.weights) tensors.push_back(link_.add(shipment, *tensor, experts, lot));

    for (int expert = 0; expert < experts; ++expert) {
      const int slot = index == 0 ? layer.usage.slot_of(expert) : ExpertUsage::kNoSlot;
      shipment.table[expert] = slot == ExpertUsage::kNoSlot ? 0 : address_of(matrix.slots[slot]);
    }
    for (size_t i = 0; i < lot.size(); ++i)
      shipment.table[lot[i]] = address_of(dock_.packed + i * packed_each);
    link_.add_table(shipment, experts);
    link_.receive(shipment);
    if (!lot.empty()) {
      // Repacking leaves a row's padding alone, and an earlier lot's bytes there could read as NaN.
      if (matrix.weights[0]->columns % kUnitWeights != 0)
        driver_.zero(dock_.packed, lot.size() * packed_each);
      repack(matrix, experts, tensors, dock_.packed, static_cast<int>(lot.size()));
    }
    multiply(shipment.table_on_card);
    link_.release(shipment);
  }
}

// An expert travels during one step and takes its slot after it, so no step waits for the link.
void HostedExperts::update_cache() {
  finish_swaps();
  order_swaps();
}

// At most one for each layer, the best first, as far as one bay holds them.
void HostedExperts::order_swaps() {
  for (auto& [index, layer] : layers_) {
    if (const auto swap = layer.usage.best_swap(swap_margin_)) arrivals_.push_back({&layer, *swap});
  }
  if (arrivals_.empty()) return;
  std::ranges::sort(arrivals_, std::greater(), [](const Arrival& arrival) { return arrival.swap.gain; });
  swap_shipment_ = link_.start();
  for (Arrival& arrival : arrivals_) {
    const HostedMixture& hosted = arrival.layer->laid_out;
    if (swap_shipment_->used + hosted.op->expert_bytes() > link_.capacity()) break;
    for (const HostedMatrix& matrix : hosted.matrices) {
      for (const Weight* tensor : matrix.weights)
        arrival.tensors.push_back(
            link_.add(*swap_shipment_, *tensor, hosted.op->count, {&arrival.swap.expert, 1}));
    }
  }
  std::erase_if(arrivals_, [](const Arrival& arrival) { return arrival.tensors.empty(); });
}

// A table's earlier upload may still be queued, but no kernel reads the table between that and this one.
void HostedExperts::finish_swaps() {
  if (!swap_shipment_) return;
  link_.receive(*swap_shipment_);
  for (const auto& [layer, swap, tensors] : std::exchange(arrivals_, {})) {
    const HostedMixture& hosted = layer->laid_out;
    const int experts = hosted.op->count;
    layer->usage.apply(swap);
    auto* entry = reinterpret_cast<uint64_t*>(layer->tables.get());
    std::span sources(tensors);
    for (const HostedMatrix& matrix : hosted.matrices) {
      repack(matrix, experts, sources, matrix.slots[swap.slot], 1);
      sources = sources.subspan(matrix.weights.size());
      for (int expert = 0; expert < experts; ++expert) {
        const int slot = layer->usage.slot_of(expert);
        *entry++ = address_of(slot == ExpertUsage::kNoSlot ? matrix.zeros : matrix.slots[slot]);
      }
    }
    driver_.upload(hosted.tables, layer->tables.get(), sizeof(uint64_t) * hosted.matrices.size() * experts);
    ++traffic_.swaps;
  }
  link_.release(*std::exchange(swap_shipment_, std::nullopt));
}

}  // namespace ruddle::gpu
