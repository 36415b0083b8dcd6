// The GPU backend's bookkeeping, which needs no card.
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "backends/gpu/gpu_devices.h"
#include "backends/gpu/kernels/arguments.h"
#include "backends/gpu/step_inputs.h"
#include "base/error.h"
#include "base/units.h"

namespace ruddle::gpu {
namespace {

Program attention_program(int group, int head_size) {
  Program program;
  const BufferId qkv = program.add_buffer("qkv", (group + 2) * head_size);
  const BufferId out = program.add_buffer("out", group * head_size);
  program.cache_layers.push_back({.kv_heads = 1, .head_size = head_size});
  program.ops.push_back({Attention{.query = qkv, .heads = group, .out = out}});
  return program;
}

TEST(GpuFootprint, IsTheFilesBytesWithTiedWeightsCountedOnce) {
  for (const WeightFormat& format : weight_formats()) {
    const Weight table = {"table", format.type, 4096, 1024};
    Program program;
    const BufferId hidden = program.add_buffer("hidden", table.columns);
    const BufferId logits = program.add_buffer("logits", table.rows);
    program.ops = {{Embed{table, hidden}}, {Project{.in = hidden, .segments = {{table}}, .out = logits}}};
    EXPECT_EQ(assumed_gpu("gfx1100", kGiB)->footprint(program, {}).weights_bytes, table.bytes())
        << format.name;
  }
}

TEST(GpuFootprint, RefusesAHeadThatTheKernelsLack) {
  EXPECT_THAT([] { assumed_gpu("gfx1100", kGiB)->footprint(attention_program(1, 1024), {}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("this model's have 1024")));
}

TEST(StepInputs, RunsCoverEachQueryOfARaggedBatchOnce) {
  EXPECT_TRUE(rc::check([] {
    const int group = *rc::gen::inRange(1, 40), wave_size = *rc::gen::element(32, 64);
    Step step;
    for (int sequences = *rc::gen::inRange(1, 9); sequences > 0; --sequences) {
      const int rows = *rc::gen::element(1, 1, 2, 7, 64, 150), position = *rc::gen::inRange(0, 100);
      step.sequences.push_back({rows, position, std::vector<PageId>(8)});
      step.tokens.resize(step.tokens.size() + rows);
    }
    const auto rows = static_cast<int>(step.tokens.size());
    const StepLimits limits = {
        .rows = rows, .sequences = static_cast<int>(step.sequences.size()), .pages_per_sequence = 8};
    const StepInputLayout layout(attention_program(group, 64), limits);
    std::vector<std::byte> block(layout.capacity);
    const StepShape shape = write_step_inputs(step, layout, wave_size, 0, block.data()).shape;

    std::vector<int> visits(static_cast<size_t>(rows) * group);
    const auto visit_runs = [&](size_t offset, size_t end, const StepShape::Runs& runs) {
      RC_ASSERT(offset + runs.count * sizeof(QueryRun) <= end);
      for (int i = 0; i < runs.count; ++i) {
        QueryRun run = {};
        std::memcpy(&run, &block[offset + i * sizeof run], sizeof run);
        RC_ASSERT(run.queries <= runs.queries);
        for (int query = 0; query < run.queries; ++query)
          ++visits.at(run.first_row * group + run.first_query + query);
      }
    };
    visit_runs(layout.runs[0].decode, layout.runs[0].prefill, shape.runs[0].decode);
    visit_runs(layout.runs[0].prefill, layout.tail, shape.runs[0].prefill);
    RC_ASSERT(std::ranges::count(visits, 1) == std::ssize(visits));
  }));
}

}  // namespace
}  // namespace ruddle::gpu
