// Spreads Attention over the threads.
#pragma once

#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/host/host_backend.h"
#include "base/thread_pool.h"

namespace ruddle::cpu {

class AttentionRunner {
 public:
  AttentionRunner(const Program& program, const Kernels& kernels, ThreadPool& pool);

  static uint64_t scratch_bytes(const Program& program, int threads);

  // What one op works on.
  struct Operands {
    const Attention& op;
    CacheLayer layer;
    const Half* pool;
    Activations queries;
    Activations out;

    int group() const { return op.heads / layer.kv_heads; }
  };

  void run(const Operands& operands, const Step& step);

 private:
  // Neighbouring rows of a sequence, with all the query heads of one KV head.
  struct QueryBlock {
    const Step::Sequence* sequence;
    int first_row;
    int first_position;
    int rows;
    int kv_head;
  };

  // The arrays of an AttentionWork.
  struct Workspace {
    std::vector<float> queries;
    std::vector<PositionRange> visible;
    std::vector<float> best;
    std::vector<float> totals;
    std::vector<float> sums;
  };

  void list_blocks(const Operands& operands, const Step& step);
  int count_parts(const Attention& op) const;
  void attend(const Operands& operands, const QueryBlock& block, int part, int parts, Workspace& space) const;
  static void merge(const Operands& operands, const QueryBlock& block, std::span<const Workspace> parts);

  const Kernels& kernels_;
  ThreadPool& pool_;
  std::vector<QueryBlock> blocks_;
  std::vector<Workspace> workspaces_;  // One for each thread, or for each part of each block.
};

}  // namespace ruddle::cpu
