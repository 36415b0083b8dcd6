#include "backends/cpu/attention_runner.h"

#include <algorithm>
#include <cmath>

namespace ruddle::cpu {
namespace {

static_assert(kPagePositions == kPageTokens);

// Queries that share one pass over the keys and values.
constexpr int kBlockQueries = 64;
// With fewer blocks than this for each thread, long contexts are split into parts.
constexpr int kTasksPerThread = 4;
constexpr int kLeastPartPositions = 256;

struct WorkspaceShape {
  size_t queries = kBlockQueries;
  size_t head_size = 0;  // Padded.
};

WorkspaceShape workspace_shape(const Program& program) {
  WorkspaceShape shape;
  for (const Op& op : program.ops) {
    const auto* attention = std::get_if<Attention>(&op.kind);
    if (attention == nullptr) continue;
    const CacheLayer& layer = program.cache_layers[attention->cache_layer];
    shape.queries = std::max<size_t>(shape.queries, attention->heads / layer.kv_heads);
    shape.head_size = std::max<size_t>(shape.head_size, round_up(layer.head_size, kHeadPadding));
  }
  return shape;
}

// What any of `rows` rows from `first_position` on can see.
PositionRange visible_from(const Attention& op, int first_position, int rows) {
  return {op.window > 0 ? std::max(first_position + 1 - op.window, 0) : 0, first_position + rows};
}

}  // namespace

AttentionRunner::AttentionRunner(const Program& program, const Kernels& kernels, ThreadPool& pool)
    : kernels_(kernels), pool_(pool), workspaces_(kTasksPerThread * pool.size()) {
  const auto [queries, head_size] = workspace_shape(program);
  for (Workspace& space : workspaces_) {
    space.queries.resize(queries * head_size);
    space.visible.resize(queries);
    space.best.resize(queries);
    space.totals.resize(queries);
    space.sums.resize(queries * head_size);
  }
}

uint64_t AttentionRunner::scratch_bytes(const Program& program, int threads) {
  const auto [queries, head_size] = workspace_shape(program);
  return queries * ((2 * head_size + 2) * sizeof(float) + sizeof(PositionRange)) * kTasksPerThread * threads;
}

void AttentionRunner::run(const Operands& operands, const Step& step) {
  list_blocks(operands, step);
  const int blocks = static_cast<int>(blocks_.size());
  const int parts = count_parts(operands.op);
  if (parts == 1) {
    pool_.for_each(blocks, [&](int block, int thread) {
      attend(operands, blocks_[block], 0, 1, workspaces_[thread]);
      merge(operands, blocks_[block], std::span(workspaces_).subspan(thread, 1));
    });
    return;
  }
  pool_.for_each(blocks * parts, [&](int task, int) {
    attend(operands, blocks_[task / parts], task % parts, parts, workspaces_[task]);
  });
  pool_.for_each(blocks, [&](int block, int) {
    merge(operands, blocks_[block], std::span(workspaces_).subspan(block * parts, parts));
  });
}

// A head's blocks follow each other, to find its keys and values in cache, and the longest comes first.
void AttentionRunner::list_blocks(const Operands& operands, const Step& step) {
  const int block_rows = std::max(kBlockQueries / operands.group(), 1);
  blocks_.clear();
  int first_row = 0;
  for (const Step::Sequence& sequence : step.sequences) {
    for (int kv_head = 0; kv_head < operands.layer.kv_heads; ++kv_head) {
      for (int row = round_up(sequence.rows, block_rows) - block_rows; row >= 0; row -= block_rows) {
        const int rows = std::min(block_rows, sequence.rows - row);
        blocks_.push_back({&sequence, first_row + row, sequence.first_position + row, rows, kv_head});
      }
    }
    first_row += sequence.rows;
  }
}

int AttentionRunner::count_parts(const Attention& op) const {
  if (pool_.size() == 1 || blocks_.empty()) return 1;
  int longest = 0;
  for (const QueryBlock& block : blocks_) {
    const PositionRange range = visible_from(op, block.first_position, block.rows);
    longest = std::max(longest, range.end - range.begin);
  }
  return std::max(std::min<int>(workspaces_.size() / blocks_.size(), longest / kLeastPartPositions), 1);
}

void AttentionRunner::attend(const Operands& operands, const QueryBlock& block, int part, int parts,
                             Workspace& space) const {
  const Attention& op = operands.op;
  const int head_size = operands.layer.head_size;
  const int group = operands.group();
  const PositionRange whole = visible_from(op, block.first_position, block.rows);
  const int part_size = round_up(ceil_div(whole.end - whole.begin, parts), kPagePositions);
  const int part_begin = whole.begin + part * part_size;
  const auto within_part = [&](int position) {
    return std::clamp(position, part_begin, part_begin + part_size);
  };

  for (int row = 0; row < block.rows; ++row) {
    const float* queries = operands.queries.row(block.first_row + row) + block.kv_head * group * head_size;
    std::transform(queries, queries + group * head_size, &space.queries[row * group * head_size],
                   [scale = op.scale](float value) { return value * scale; });
    const PositionRange visible = visible_from(op, block.first_position + row, 1);
    std::fill_n(&space.visible[row * group], group,
                PositionRange{within_part(visible.begin), within_part(visible.end)});
  }
  const size_t head_values = size_t{2} * kPagePositions * head_size;
  kernels_.attend({.pool = operands.pool + block.kv_head * head_values,
                   .page_values = operands.layer.kv_heads * head_values,
                   .pages = block.sequence->pages.data(),
                   .head_size = head_size,
                   .count = block.rows * group,
                   .queries = space.queries.data(),
                   .visible = space.visible.data(),
                   .best = space.best.data(),
                   .totals = space.totals.data(),
                   .sums = space.sums.data()});
}

void AttentionRunner::merge(const Operands& operands, const QueryBlock& block,
                            std::span<const Workspace> parts) {
  const int head_size = operands.layer.head_size;
  const int group = operands.group();
  for (int query = 0; query < block.rows * group; ++query) {
    float best = parts[0].best[query];
    for (const Workspace& part : parts) best = std::max(best, part.best[query]);
    float total = 0;
    for (const Workspace& part : parts) total += part.totals[query] * std::exp(part.best[query] - best);

    float* out = operands.out.row(block.first_row + query / group) +
                 (block.kv_head * group + query % group) * head_size;
    std::fill_n(out, head_size, 0.0F);
    for (const Workspace& part : parts) {
      const float share = std::exp(part.best[query] - best) / total;
      const float* sums = &part.sums[query * round_up(head_size, kHeadPadding)];
      for (int i = 0; i < head_size; ++i) out[i] += share * sums[i];
    }
  }
}

}  // namespace ruddle::cpu
