#include "backends/cpu/expert_runner.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ops/expert_host.h"

namespace ruddle::cpu {
namespace {

constexpr int kNoSlot = -1;
constexpr int kSlotsPerTask = 16;
constexpr int kSummedColumns = 1024;  // By one task.

Forms forms_for(std::initializer_list<const Weight*> weights) {
  Forms forms;
  for (const Weight* weight : weights) forms.add(*weight);
  return forms;
}

// Of one channel. Reading and unpacking its weights costs about as much as multiplying a few rows.
int64_t channel_cost(int rows) { return rows + kFewRows; }

}  // namespace

ExpertRunner::Sizes::Sizes(const Program& program, const StepLimits& limits) {
  for (const Op& op : program.ops) {
    const auto* experts = std::get_if<Experts>(&op.kind);
    if (experts == nullptr) continue;
    const size_t slots = static_cast<size_t>(limits.rows) * experts->used;
    const int width = experts->gate.columns;
    inputs.make_room(forms_for({&experts->gate, &experts->up}), slots, width);
    inputs.make_room({.floats = true}, limits.rows, width);
    hidden.make_room({.floats = true, .quantized = forms_for({&experts->down}).quantized}, slots,
                     experts->hidden_width());
    results = std::max(results, slots * (experts->down.rows / experts->count));
  }
}

ExpertRunner::ExpertRunner(const Program& program, const StepLimits& limits, const Kernels& kernels,
                           ThreadPool& pool, const TileMultiplier& multiplier)
    : ExpertRunner(Sizes(program, limits), kernels, pool, multiplier) {}

ExpertRunner::ExpertRunner(const Sizes& sizes, const Kernels& kernels, ThreadPool& pool,
                           const TileMultiplier& multiplier)
    : kernels_(kernels),
      pool_(pool),
      multiplier_(multiplier),
      inputs_(sizes.inputs),
      hidden_(sizes.hidden),
      results_(sizes.results * sizeof(float), ReservedMemory::Pages::kHuge) {}

uint64_t ExpertRunner::scratch_bytes(const Program& program, const StepLimits& limits) {
  const Sizes sizes(program, limits);
  return sizes.inputs.bytes() + sizes.hidden.bytes() + sizes.results * sizeof(float);
}

void ExpertRunner::sort_slots(const Experts& op, const Activations& choices) {
  next_slots_.assign(op.count, 0);
  slots_.clear();
  for (int row = 0; row < choices.rows; ++row) {
    for (const float expert : std::span(choices.row(row), op.used)) {
      if (expert == kChoiceElsewhere) {
        slots_.push_back(kNoSlot);
        continue;
      }
      RUDDLE_INVARIANT(expert >= 0 && expert < static_cast<float>(op.count));
      slots_.push_back(static_cast<int>(expert));
      ++next_slots_[slots_.back()];
    }
  }
  groups_.clear();
  for (int expert = 0, first = 0; expert < op.count; ++expert) {
    const int end = first + std::exchange(next_slots_[expert], first);
    for (int slot = first; slot < end; slot += kPassRows)
      groups_.push_back({expert, slot, std::min(kPassRows, end - slot)});
    first = end;
  }
  for (int& entry : slots_) entry = entry == kNoSlot ? kNoSlot : next_slots_[entry]++;
}

// Each row is prepared once, and copied to its other slots. A lone row stays in slot 0 for all experts.
void ExpertRunner::gather(const Experts& op, const Activations& in, const InputSpace::Rows& inputs) {
  const Forms forms = forms_for({&op.gate, &op.up});
  pool_.for_each(in.rows, [&](int row, int) {
    const auto slots = std::span(slots_).subspan(row * op.used, op.used);
    const int last = std::ranges::max(slots);
    if (last == kNoSlot) return;
    const int first = in.rows == 1 ? 0 : last;
    const int place = forms.floats ? first : row;
    std::copy_n(in.row(row), in.width, inputs.float_row(place));
    inputs.finish(kernels_, forms, place, first);
    if (in.rows == 1) return;
    for (const int slot : slots) {
      if (slot == kNoSlot || slot == first) continue;
      if (forms.floats)
        std::copy(inputs.float_row(first), inputs.float_row(first + 1), inputs.float_row(slot));
      if (forms.quantized)
        std::copy_n(inputs.quantized_row(first), inputs.stretches, inputs.quantized_row(slot));
    }
  });
}

// Calls body(task, thread) over `channels` channels of every group. Tasks shrink towards the end: long ones
// stream well, and short ones let the threads end together.
template <class Body>
void ExpertRunner::run_tasks(int channels, const Body& body) {
  int64_t cost_left = 0;
  for (const Group& group : groups_) cost_left += channels * channel_cost(group.slots);
  tasks_.clear();
  for (const Group& group : groups_) {
    const int64_t cost = channel_cost(group.slots);
    for (int first = 0; first < channels;) {
      const auto share =
          static_cast<int>(std::clamp<int64_t>(cost_left / (2 * pool_.size() * cost), 1, channels));
      const int count = std::min(round_up(share, channel_granule(group.slots)), channels - first);
      tasks_.push_back({group, first, count});
      first += count;
      cost_left -= count * cost;
    }
  }
  pool_.for_each(static_cast<int>(tasks_.size()),
                 [&](int index, int thread) { body(tasks_[index], thread); });
}

// In the order of the choices, so that a row's sum depends on neither the threads nor the other rows.
void ExpertRunner::add_results(const Experts& op, const Activations& results, const Activations& choices,
                               const Activations& out) {
  const int parts = ceil_div(out.width, kSummedColumns);
  pool_.for_each(out.rows * parts, [&](int task, int) {
    const int row = task / parts, first = task % parts * kSummedColumns;
    const int count = std::min(kSummedColumns, out.width - first);
    float* sums = out.row(row) + first;
    for (int choice = 0; choice < op.used; ++choice) {
      const int slot = slots_[row * op.used + choice];
      if (slot == kNoSlot) continue;
      const float weight = choices.row(row)[op.used + choice];
      const float* values = results.row(slot) + first;
      for (int i = 0; i < count; ++i) sums[i] += weight * values[i];
    }
  });
}

void ExpertRunner::run(const Experts& op, const Activations& in, const Activations& choices,
                       const Activations& out) {
  sort_slots(op, choices);
  if (groups_.empty()) return;
  const int slots = groups_.back().first_slot + groups_.back().slots;
  const InputSpace::Rows inputs = inputs_.rows_of_width(in.width);
  gather(op, in, inputs);

  const InputSpace::Rows hidden = hidden_.rows_of_width(op.hidden_width());
  run_tasks(op.hidden_width(), [&](const Task& task, int thread) {
    const auto [expert, first_slot, rows] = task.group;
    multiplier_.gate(op.gate, op.up, expert * op.hidden_width() + task.first_channel, task.channels,
                     inputs.input(in.rows == 1 ? 0 : first_slot, rows), thread,
                     hidden.float_row(first_slot) + task.first_channel, hidden.stretches * kStretch);
  });

  const Forms forms = forms_for({&op.down});
  pool_.for_each(ceil_div(slots, kSlotsPerTask), [&](int task, int) {
    for (int slot = task * kSlotsPerTask; slot < std::min((task + 1) * kSlotsPerTask, slots); ++slot)
      hidden.finish(kernels_, forms, slot, slot);
  });

  const Activations results{reinterpret_cast<float*>(results_.data()), slots, out.width};
  run_tasks(out.width, [&](const Task& task, int thread) {
    const auto [expert, first_slot, rows] = task.group;
    multiplier_.project(op.down, expert * out.width + task.first_channel, task.channels,
                        hidden.input(first_slot, rows), thread, results.row(first_slot) + task.first_channel,
                        out.width);
  });
  add_results(op, results, choices, out);
}

}  // namespace ruddle::cpu
