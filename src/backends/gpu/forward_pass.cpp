#include "backends/gpu/forward_pass.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/gpu/kernels/attention/shape.h"

namespace ruddle::gpu {
namespace {

// With fewer pages than this for each split, the merge costs more than splitting saves.
constexpr int kLeastSplitPages = 2 * kMostDecodeWaves;
constexpr int kMostShortRows = 64;

int row_count(Buffer::Rows rows, const StepShape& shape) {
  return rows == Buffer::Rows::kTokens ? shape.rows : shape.outputs;
}

int largest_coded_tile(const CachedHeads& cache) {
  int largest = 0;
  for (const PagePool& pool : cache.pools) largest = std::max(largest, pool.plain != 0 ? 0 : pool.tile_bytes);
  return largest;
}

}  // namespace

ForwardPass::ForwardPass(Gpu& gpu, const DeviceProgram& program, const StepInputLayout& inputs)
    : gpu_(gpu),
      program_(program),
      inputs_(inputs),
      projector_(gpu, program),
      parts_(gpu, program),
      router_(gpu, program),
      delta_nets_(gpu, program, inputs),
      block_picker_(gpu, program, inputs),
      embed_(gpu.kernel("rows", "embed")),
      select_(gpu.kernel("rows", "select_outputs")),
      sample_(gpu.kernel("sample", "sample")) {
  for (const DeviceOp& op : program.ops) {
    if (const auto* store = std::get_if<RopeStoreArguments>(&op)) {
      const int head_size = store->cache.padded_head_size;
      rope_store_[head_size] = gpu.kernel(fmt::format("rope_store_{}", head_size), "rope_store");
    }
    if (const auto* row_op = std::get_if<RowOp>(&op))
      row_kernels_[row_op->kernel] = gpu.kernel("rows", row_op->kernel);
    const auto* attention = std::get_if<PagedAttention>(&op);
    if (attention == nullptr) continue;
    const int head_size = attention->arguments.cache.padded_head_size;
    const std::string module = fmt::format("attention_{}", head_size);
    attention_[head_size] = {gpu.kernel(module, "attention_prefill"), gpu.kernel(module, "attention_decode"),
                             gpu.kernel(module, "attention_merge")};
  }
}

void ForwardPass::launch(const StepShape& shape, int first, int end) const {
  for (int op = first; op < end; ++op) {
    if (program_.op_drafts[op] != shape.drafts) continue;
    for (size_t part = program_.op_starts[op]; part < program_.op_starts[op + 1]; ++part)
      std::visit([&](const auto& kind) { launch_op(kind, shape); }, program_.ops[part]);
  }
}

void ForwardPass::launch_sampling(const WrittenStep& step, int first_result) const {
  SampleArguments arguments = *program_.sample;
  arguments.inputs = input_at<SampleInput>(inputs_.samples);
  arguments.adjustments = reinterpret_cast<LogitAdjustment*>(program_.step_inputs + step.adjustments);
  arguments.masks = input_at<uint32_t>(step.masks);
  arguments.sampled = program_.sampled;
  arguments.first_result = first_result;
  gpu_.driver().launch({sample_, {step.shape.outputs}, kSampleThreads, kSampleSharedBytes}, &arguments);
}

void ForwardPass::launch_op(EmbedArguments arguments, const StepShape& shape) const {
  arguments.rows = input_at<RowInput>(inputs_.rows);
  arguments.sampled = program_.sampled;
  gpu_.driver().launch({embed_, {shape.rows}, kRowThreads}, &arguments);
}

void ForwardPass::launch_op(const Projection& projection, const StepShape& shape) const {
  if (const int rows = row_count(projection.rows, shape); rows > 0) projector_.launch(projection, rows);
}

void ForwardPass::launch_op(const RowOp& op, const StepShape& shape) const {
  const void* arguments = std::visit([](const auto& own) -> const void* { return &own; }, op.arguments);
  if (const int rows = row_count(op.rows, shape); rows > 0)
    gpu_.driver().launch({row_kernels_.at(op.kernel), {rows, op.blocks}, kRowThreads, kRowSharedBytes},
                         arguments);
}

void ForwardPass::launch_op(RopeStoreArguments arguments, const StepShape& shape) const {
  arguments.rows = input_at<RowInput>(inputs_.rows);
  const CachedHeads& cache = arguments.cache;
  const int waves = kStoreThreads / gpu_.family().wave_size;
  const int head_blocks = ceil_div(arguments.heads + arguments.stored_heads, waves);
  // In a long step few rows have anything to clear, and idle blocks cost more than waiting for those.
  arguments.clearing_blocks = shape.rows <= kMostShortRows ? cache.kv_heads : ceil_div(cache.kv_heads, 4);
  if (arguments.stored_heads == 0) arguments.clearing_blocks = 0;
  const int shared_bytes = waves * cache.head_size * int{sizeof(float)};
  gpu_.driver().launch({rope_store_.at(cache.padded_head_size),
                        {shape.rows, arguments.clearing_blocks + head_blocks},
                        kStoreThreads,
                        shared_bytes},
                       &arguments);
}

void ForwardPass::launch_op(SelectArguments arguments, const StepShape& shape) const {
  arguments.rows = input_at<int32_t>(inputs_.output_rows);
  if (shape.outputs > 0) gpu_.driver().launch({select_, {shape.outputs}, kRowThreads}, &arguments);
}

void ForwardPass::launch_op(const PagedAttention& attention, const StepShape& shape) const {
  AttentionArguments arguments = attention.arguments;
  const auto lists = std::ranges::find(inputs_.runs, attention.runs, &StepInputLayout::RunLists::kind);
  const StepShape::RunLists& runs = shape.runs[lists - inputs_.runs.begin()];
  arguments.page_tables = input_at<int32_t>(inputs_.tail);
  arguments.partials = reinterpret_cast<float*>(program_.workspace);
  arguments.runs = input_at<QueryRun>(lists->prefill);
  if (runs.prefill.count > 0) launch_attention(arguments, runs.prefill, false);
  arguments.runs = input_at<QueryRun>(lists->decode);
  if (runs.decode.count > 0) launch_attention(arguments, runs.decode, true);
}

void ForwardPass::launch_attention(AttentionArguments arguments, const StepShape::Runs& runs,
                                   bool decodes) const {
  const Family& family = gpu_.family();
  const int head_size = arguments.cache.padded_head_size, kv_heads = arguments.cache.kv_heads;
  const int partial_bytes = partial_attention_bytes(head_size);
  const AttentionShape shape = attention_shape(family, head_size, decodes);
  const AttentionKernels& kernels = attention_.at(head_size);

  // The keys are split until the card is full, as far as there are pages and room for the partial results.
  const int blocks = runs.count * kv_heads;
  const int resident = gpu_.compute_units() * shape.resident_blocks;
  const int pages = std::min(runs.pages, arguments.window / kPageTokens + 2);
  const auto room = static_cast<int>(kWorkspaceBytes / partial_bytes / blocks / runs.queries);
  const int splits = std::max(std::min({resident / blocks, pages / kLeastSplitPages, room}), 1);
  arguments.splits = Divisor::of(splits);
  arguments.run_queries = runs.queries;

  const Grid grid = {splits, kv_heads, runs.count};
  gpu_.driver().launch({decodes ? kernels.decode : kernels.prefill, grid, shape.waves * family.wave_size,
                        shape.shared_bytes(largest_coded_tile(arguments.cache))},
                       &arguments);
  if (splits == 1) return;
  gpu_.driver().launch({kernels.merge,
                        {ceil_div(runs.queries, merged_queries(splits)), kv_heads, runs.count},
                        kMergeThreads,
                        merge_groups(head_size) * partial_bytes},
                       &arguments);
}

}  // namespace ruddle::gpu
