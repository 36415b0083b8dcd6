#include "backends/cpu/cpu_backend.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace ruddle::cpu {
namespace {

size_t rotation_values(const Rope& rope, int rows) { return 2 * rope.frequencies.size() * rows; }

}  // namespace

CpuBackend::CpuBackend(const Program& program, const StepLimits& limits, const Kernels& kernels, int threads)
    : HostBackend(program, limits),
      kernels_(kernels),
      pool_(threads),
      vectors_(program),
      projections_(program, limits, kernels, pool_, vectors_),
      attention_(program, kernels, pool_),
      sampler_(kernels) {
  for (const CacheLayer& layer : program.cache_layers) {
    if (layer.compressed() || layer.shared_value_size > 0 || !layer.key_offsets.empty() || !layer.key_scales.empty())
      fail("the cpu device has only a plain f16 cache; use --device reference");
  }
  for (const Rope& rope : program.ropes) rotations_.emplace_back(rotation_values(rope, limits.rows));
}

Footprint CpuBackend::footprint(const Program& program, const StepLimits& limits, int threads) {
  Footprint footprint = host_footprint(program, limits);
  footprint.scratch_bytes += ProjectionRunner::scratch_bytes(program, limits, threads) +
                             AttentionRunner::scratch_bytes(program, threads);
  for (const Rope& rope : program.ropes)
    footprint.scratch_bytes += rotation_values(rope, limits.rows) * sizeof(float);
  return footprint;
}

// A task takes a page's worth of rows, as the keys of a page share cache lines.
template <class Body>
void CpuBackend::for_each_row(const Body& body) {
  const int count = static_cast<int>(rows().size());
  pool_.for_each(ceil_div(count, kPageTokens), [&](int task, int) {
    for (int row = task * kPageTokens; row < std::min((task + 1) * kPageTokens, count); ++row) body(row);
  });
}

void CpuBackend::begin_step() {
  for (size_t index = 0; index < rotations_.size(); ++index) {
    const Rope& rope = program().ropes[index];
    const size_t pairs = rope.frequencies.size();
    for_each_row([&](int row) {
      float* rotation = rotations_[index].data() + rotation_values(rope, row);
      for (size_t pair = 0; pair < pairs; ++pair) {
        const float angle = static_cast<float>(rows()[row].position) * rope.frequencies[pair];
        rotation[pair] = std::cos(angle) * rope.magnitude;
        rotation[pairs + pair] = std::sin(angle) * rope.magnitude;
      }
    });
  }
}

void CpuBackend::execute(const Project& op) { projections_.run(op, activations(op.in), activations(op.out)); }

void CpuBackend::execute(const GatedProject& op) {
  projections_.run(op, activations(op.in), activations(op.out));
}

void CpuBackend::execute(const RopeStore& op) {
  const CacheLayer& layer = program().cache_layers[op.cache_layer];
  const int kv_heads = layer.kv_heads, head_size = layer.head_size;
  const Rope& rope = program().ropes[op.rope];
  const int pairs = static_cast<int>(rope.frequencies.size());
  const Activations qkv = activations(op.qkv);
  for_each_row([&](int index) {
    const float* cosines = rotations_[op.rope].data() + rotation_values(rope, index);
    const Rotation rotation{cosines, cosines + pairs, pairs, rope.pairing == Rope::Pairing::kAdjacent};
    for (int head = 0; head < op.heads + kv_heads; ++head) {
      float* values = qkv.row(index) + head * head_size;
      const std::optional<RmsNorm>& norm = head < op.heads ? op.query_norm : op.key_norm;
      if (norm) kernels_.rms_norm(values, vectors_.of(norm->weight), norm->epsilon, head_size, values);
      kernels_.rotate(rotation, values);
    }
    const Row& row = rows()[index];
    Half* page = reinterpret_cast<Half*>(cache().head(op.cache_layer, PagePoolKind::kMain, row.page(), 0));
    for (int head = 0; head < kv_heads; ++head) {
      const float* key = qkv.row(index) + (op.heads + head) * head_size;
      kernels_.store_in_page(key, key + kv_heads * head_size, head_size, row.position % kPageTokens,
                             page + head * 2 * kPageTokens * head_size);
    }
  });
}

void CpuBackend::execute(const Attention& op) {
  attention_.run({op, program().cache_layers[op.cache_layer], reinterpret_cast<Half*>(cache().head(op.cache_layer, PagePoolKind::kMain, 0, 0)),
                  activations(op.query), activations(op.out)},
                 step());
}

Token CpuBackend::pick_token(std::span<const float> logits, const Step::Output& output) {
  return sampler_.pick(logits, output.sampling, output.draw_key);
}

}  // namespace ruddle::cpu
