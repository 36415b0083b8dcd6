#include "backends/cpu/projection_runner.h"

#include <algorithm>

namespace ruddle::cpu {
namespace {

// Up to this many rows, rearranging the weights costs more than it saves.
constexpr int kFewRows = 8;
// More rows are taken in several passes, so that a tile's products stay in cache.
constexpr int kPassRows = 43 * kRowPadding;
constexpr int kPreparedRowsPerTask = 4;
// A cache line of results, so that no two threads write to the same one.
constexpr int kLeastChannels = 16;

// For the largest input of a pass.
size_t input_stretches(const Program& program, const StepLimits& limits) {
  int columns = 0;
  for (const Op& op : program.ops) {
    for (const Weight* weight : weights_of(op)) columns = std::max(columns, weight->columns);
  }
  const size_t rows = round_up(std::min(std::max(limits.rows, limits.outputs), kPassRows), kRowPadding);
  return rows * ceil_div(columns, kStretch);
}

template <class Body>
void for_each_pass(const Activations& in, const Activations& out, const Body& body) {
  const int passes = ceil_div(in.rows, kPassRows);
  for (int pass = 0; pass < passes; ++pass) {
    const int first = in.rows * pass / passes;
    const int rows = in.rows * (pass + 1) / passes - first;
    body(Activations{in.row(first), rows, in.width}, Activations{out.row(first), rows, out.width});
  }
}

}  // namespace

struct alignas(64) ProjectionRunner::ThreadScratch {
  std::byte panels[kPanelBytes];
  float products[kPassRows][kTileChannels];
  float up_products[kPassRows][kTileChannels];
};

ProjectionRunner::ProjectionRunner(const Program& program, const StepLimits& limits, const Kernels& kernels,
                                   ThreadPool& pool, const FloatVectors& vectors)
    : kernels_(kernels),
      pool_(pool),
      vectors_(vectors),
      floats_(input_stretches(program, limits) * kStretch * sizeof(float), ReservedMemory::Pages::kHuge),
      quantized_(input_stretches(program, limits) * sizeof(QuantizedStretch), ReservedMemory::Pages::kHuge),
      thread_scratch_(pool.size() * sizeof(ThreadScratch), ReservedMemory::Pages::kHuge) {}

uint64_t ProjectionRunner::scratch_bytes(const Program& program, const StepLimits& limits, int threads) {
  return input_stretches(program, limits) * (kStretch * sizeof(float) + sizeof(QuantizedStretch)) +
         threads * sizeof(ThreadScratch);
}

ProjectionInput ProjectionRunner::prepare(const Activations& in, const std::optional<RmsNorm>& norm,
                                          Forms forms) {
  const int stretches = ceil_div(in.width, kStretch);
  const size_t padded_width = static_cast<size_t>(stretches) * kStretch;
  auto* floats = reinterpret_cast<float*>(floats_.data());
  auto* quantized = reinterpret_cast<QuantizedStretch*>(quantized_.data());
  const float* norm_weights = norm ? vectors_.of(norm->weight) : nullptr;
  pool_.for_each(ceil_div(in.rows, kPreparedRowsPerTask), [&](int task, int) {
    const int first = task * kPreparedRowsPerTask;
    for (int row = first; row < std::min(first + kPreparedRowsPerTask, in.rows); ++row) {
      // Floats that are only a step on the way reuse one row, which stays in cache.
      float* padded = floats + (forms.floats ? row : first) * padded_width;
      if (norm) {
        kernels_.rms_norm(in.row(row), norm_weights, norm->epsilon, in.width, padded);
      } else {
        std::copy_n(in.row(row), in.width, padded);
      }
      std::fill(padded + in.width, padded + padded_width, 0.0F);
      if (forms.quantized) kernels_.quantize(padded, stretches, quantized + row * stretches);
    }
  });
  return {floats, quantized, stretches, in.rows};
}

// Tasks shrink towards the end of the op: long ones stream well, and short ones let the threads end together.
void ProjectionRunner::add_tasks(int segment, int channels, int out_column, const Activations& out) {
  const int granule = out.rows <= kFewRows ? kLeastChannels : kTileChannels;
  for (int first = 0; first < channels;) {
    const int share = ceil_div(out.width - out_column - first, 2 * pool_.size());
    const int end = std::min(first + round_up(share, granule), channels);
    tasks_.push_back({segment, first, end, out_column});
    first = end;
  }
}

// Runs the tasks added so far as body(task, first channel, channels, scratch).
template <class Body>
void ProjectionRunner::for_each_tile(const Body& body) {
  pool_.for_each(static_cast<int>(tasks_.size()), [&](int index, int thread) {
    const Task& task = tasks_[index];
    ThreadScratch& scratch = reinterpret_cast<ThreadScratch*>(thread_scratch_.data())[thread];
    for (int first = task.first_channel; first < task.end_channel; first += kTileChannels) {
      body(task, first, std::min(kTileChannels, task.end_channel - first), scratch);
    }
  });
  tasks_.clear();
}

void ProjectionRunner::multiply(const Weight& weight, int first_channel, int channels,
                                const ProjectionInput& input, ThreadScratch& scratch, float* products) const {
  const size_t stride = row_bytes(weight.type, weight.columns);
  const auto* data = reinterpret_cast<const uint8_t*>(weight.data);
  const WeightTile tile{weight.type,
                        channels,
                        weight.columns,
                        stride,
                        data + first_channel * stride,
                        data + weight.rows * stride};
  if (input.rows <= kFewRows) {
    kernels_.multiply_few(tile, input, products);
  } else {
    kernels_.multiply_many(tile, input, scratch.panels, products);
  }
}

void ProjectionRunner::run(const Project& op, const Activations& in, const Activations& out) {
  for_each_pass(in, out, [&](const Activations& pass_in, const Activations& pass_out) {
    Forms forms;
    for (int segment = 0, out_column = 0; segment < std::ssize(op.segments); ++segment) {
      const Weight& weight = op.segments[segment].weight;
      forms.add(weight);
      add_tasks(segment, weight.rows, out_column, pass_out);
      out_column += weight.rows;
    }
    const ProjectionInput input = prepare(pass_in, op.norm, forms);
    for_each_tile([&](const Task& task, int first, int channels, ThreadScratch& scratch) {
      const Project::Segment& segment = op.segments[task.segment];
      multiply(segment.weight, first, channels, input, scratch, scratch.products[0]);
      const float* bias = segment.bias ? vectors_.of(*segment.bias) + first : nullptr;
      for (int row = 0; row < input.rows; ++row) {
        kernels_.store_products(scratch.products[row], bias, op.add_to_out, channels,
                                pass_out.row(row) + task.out_column + first);
      }
    });
  });
}

void ProjectionRunner::run(const GatedProject& op, const Activations& in, const Activations& out) {
  Forms forms;
  forms.add(op.gate);
  forms.add(op.up);
  for_each_pass(in, out, [&](const Activations& pass_in, const Activations& pass_out) {
    add_tasks(0, op.gate.rows, 0, pass_out);
    const ProjectionInput input = prepare(pass_in, op.norm, forms);
    for_each_tile([&](const Task&, int first, int channels, ThreadScratch& scratch) {
      multiply(op.gate, first, channels, input, scratch, scratch.products[0]);
      multiply(op.up, first, channels, input, scratch, scratch.up_products[0]);
      for (int row = 0; row < input.rows; ++row) {
        kernels_.store_gated(scratch.products[row], scratch.up_products[row], channels,
                             pass_out.row(row) + first);
      }
    });
  });
}

}  // namespace ruddle::cpu
