// ProjectHeads, together with the Project that fills the rest of its rows in latent attention.
#include "backends/harness/comparison.h"
#include "base/error.h"

namespace ruddle::harness {
namespace {

using enum WeightType;

// Of a row's size. The inputs are exact in 8 bits, and rounding to f16 has a deviation near 0.05%.
constexpr float kTolerance = 0.007F;

struct HeadsCase {
  WeightType type;
  int heads;
  int channels;
  int columns;
  int kept;
  int tail;  // Channels after the heads, which a Project writes.
};

void check_heads(const HeadsCase& shape, int rows, Trial& trial) {
  RandomData& random = trial.random;
  Program program;
  ProjectHeads op{.weight = random.matrix(shape.type, shape.heads * shape.channels, shape.columns),
                  .heads = shape.heads,
                  .kept = shape.kept};
  const int heads_width = op.heads * op.out_head_size(), width = heads_width + shape.tail;
  op.in = program.add_buffer("in", op.heads * op.in_head_size());
  op.out = program.add_buffer("out", width);
  const BufferId tail_in = program.add_buffer("tail_in", shape.columns);
  const Op tail = {Project{.in = tail_in,
                           .segments = {{random.matrix(shape.type, shape.tail, shape.columns)}},
                           .out = op.out,
                           .out_column = heads_width}};
  program.ops.push_back({op});
  // Whichever comes second must leave the other's results alone.
  if (shape.tail > 0) program.ops.insert(program.ops.begin() + rows % 2, tail);

  const BackendPair backends(trial, program, plain_limits(rows));
  const auto write_input = [&](BufferId buffer, int size) {
    std::vector<float> values = random.normals(static_cast<size_t>(rows) * program.buffers[buffer].width);
    for (size_t first = 0; first < values.size(); first += size)
      random.fill_exact(std::span(values).subspan(first, shape.columns), 1);
    backends.write_buffer(buffer, values);
  };
  write_input(op.in, op.in_head_size());
  write_input(tail_in, shape.columns);
  backends.write_buffer(op.out, random.normals(static_cast<size_t>(rows) * width));
  backends.run(plain_step(rows));
  const std::vector<float> expected = backends.reference->read_buffer(op.out, rows);
  expect_close("out", backends.tested->read_buffer(op.out, rows), expected,
               share_of_size(expected, width, kTolerance), width);
}

void add(std::vector<Check>& checks, Level level, const HeadsCase& shape, int rows) {
  checks.push_back(
      {fmt::format("per-head {} {}x{}x{} kept={} tail={} rows={}", weight_format(shape.type).name,
                   shape.heads, shape.channels, shape.columns, shape.kept, shape.tail, rows),
       level, [=](Trial& trial) { check_heads(shape, rows, trial); }});
}

}  // namespace

void add_head_checks(std::vector<Check>& checks) {
  add(checks, Level::kQuick, {kQ8_0, 2, 16, 32, 16, 16}, 1);
  for (const int rows : {1, 2, 7, 64, 513}) {
    add(checks, Level::kStandard, {kQ5_0, 2, 512, 128, 64, 576}, rows);
    add(checks, Level::kStandard, {kQ4_K, 3, 128, 512, 0, 0}, rows);
    add(checks, Level::kStandard, {kF16, 5, 21, 19, 6, 27}, rows);
  }
  for (const WeightFormat& format : weight_formats()) {
    for (const int rows : {1, 20}) add(checks, Level::kStandard, {format.type, 3, 40, 256, 8, 0}, rows);
  }
  for (const int rows : {1, 40}) {
    add(checks, Level::kFull, {kQ8_0, 128, 512, 128, 64, 576}, rows);
    add(checks, Level::kFull, {kQ4_K, 128, 128, 512, 0, 0}, rows);
  }
}

}  // namespace ruddle::harness
