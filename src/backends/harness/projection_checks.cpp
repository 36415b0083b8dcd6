// Project and GatedProject.
//
// A backend may round activations to 8 bits, with a scale for each 32 or 256, and any operand to f16.
// Allowing for 8 bits would hide a single wrong weight, so most inputs are chosen to survive that rounding
// exactly. The rest, marked "rounded", differ in size from one run of 32 to the next.
#include <algorithm>
#include <cmath>

#include "backends/harness/comparison.h"
#include "backends/harness/gatings.h"
#include "backends/host/host_backend.h"
#include "base/error.h"

namespace ruddle::harness {
namespace {

using enum WeightType;

constexpr int kNarrowGroup = 32;
constexpr int kWideGroup = 256;
// The deviation of the noise on an activation, as a share of the largest in its wide group.
constexpr float kF16Noise = 0x1p-10F;
constexpr float kInt8Noise = 1 / (127 * 3.46F);
constexpr float kDeviations = 7;
constexpr float kSumRounding = 1e-6F;
constexpr float kSteepestSilu = 1.1F;  // Whatever Gating::slope is.
constexpr float kSteepestGelu = 1.13F;

enum Feature : unsigned { kNorm = 1, kBias = 2, kAdd = 4, kGated = 8, kRounded = 16, kHuge = 32, kTiny = 64 };

struct Part {
  WeightType type;
  int channels;
};

struct ProjectionCase {
  std::vector<Part> parts;  // The segments, or gate and up.
  int columns;
  int rows;
  unsigned features = 0;
  Gating gating;

  bool has(Feature feature) const { return (features & feature) != 0; }
};

std::string name_of(const ProjectionCase& shape) {
  std::string name = shape.has(kGated) ? "gated" : "project";
  for (const Part& part : shape.parts) {
    name += fmt::format(" {} {}x{}", weight_format(part.type).name, part.channels, shape.columns);
  }
  name += fmt::format(" rows={}", shape.rows);
  for (const auto& [feature, word] : {std::pair{kNorm, " norm"},
                                      {kBias, " bias"},
                                      {kAdd, " add"},
                                      {kRounded, " rounded"},
                                      {kHuge, " beyond-f16"},
                                      {kTiny, " tiny"}}) {
    if (shape.has(feature)) name += word;
  }
  return name + describe(shape.gating);
}

void fill_rounded(std::span<float> values, float size, RandomData& random) {
  float deviation = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % kNarrowGroup == 0) deviation = size * random.uniform(0.3F, 1.5F);
    values[i] = deviation * random.normal();
  }
}

struct Inputs {
  std::vector<float> values;  // [rows][columns]
  std::vector<float> peaks;   // [rows][wide groups]: the largest magnitude after the norm.
};

Inputs make_inputs(const ProjectionCase& shape, const std::optional<RmsNorm>& norm, RandomData& random) {
  const std::vector<float> norm_weights =
      norm ? norm->weight.to_floats() : std::vector<float>(shape.columns, 1);
  Inputs inputs;
  std::vector<float> row(shape.columns);
  for (int index = 0; index < shape.rows; ++index) {
    // Tiny inputs are near the norm's epsilon. Huge ones have ordinary rows beside them.
    const float size = shape.has(kTiny) ? 2e-3F : shape.has(kHuge) && index % 3 != 1 ? 3e5F : 1;
    const size_t first_peak = inputs.peaks.size();
    for (int first = 0; first < shape.columns; first += kWideGroup) {
      const auto group = std::span(row).subspan(first, std::min(kWideGroup, shape.columns - first));
      if (shape.has(kRounded)) {
        fill_rounded(group, size, random);
      } else {
        random.fill_exact(group, size);
      }
      inputs.peaks.push_back(std::max(std::ranges::max(group), -std::ranges::min(group)));
    }
    double squares = 0;
    for (int i = 0; i < shape.columns; ++i) {
      inputs.values.push_back(row[i] / norm_weights[i]);
      squares += std::pow(inputs.values.back(), 2);
    }
    if (!norm) continue;
    const auto divisor = static_cast<float>(std::sqrt(squares / shape.columns + norm->epsilon));
    for (float& peak : std::span(inputs.peaks).subspan(first_peak)) peak /= divisor;
  }
  return inputs;
}

// [rows][channels of all segments]. The noise on each activation is weighted by its weight, and they add up
// as independent errors do.
std::vector<float> product_tolerances(const ProjectionCase& shape, const Project& op, const Inputs& inputs) {
  const int groups = ceil_div(shape.columns, kWideGroup);
  std::vector<double> variances;  // [channels][groups], for a peak of 1.
  for (const Project::Segment& segment : op.segments) {
    const bool rounded = shape.has(kRounded) && weight_format(segment.weight.type).quantized;
    const double noise = rounded ? std::sqrt(kInt8Noise * kInt8Noise + kF16Noise * kF16Noise) : kF16Noise;
    std::vector<float> weights(shape.columns);
    for (int channel = 0; channel < segment.weight.rows; ++channel) {
      dequantize(segment.weight.type, segment.weight.row(channel), weights);
      for (int i = 0; i < shape.columns; ++i) {
        if (i % kWideGroup == 0) variances.push_back(0);
        variances.back() += weights[i] * noise * weights[i] * noise;
      }
    }
  }
  std::vector<float> tolerances;
  for (int row = 0; row < shape.rows; ++row) {
    const float* peaks = &inputs.peaks[row * groups];
    for (size_t first = 0; first < variances.size(); first += groups) {
      double variance = 0;
      for (int group = 0; group < groups; ++group)
        variance += variances[first + group] * peaks[group] * peaks[group];
      tolerances.push_back(kDeviations * static_cast<float>(std::sqrt(variance)));
    }
  }
  return tolerances;
}

// The case as a Project. For a gated case, that gives the gate's and the up's results side by side.
Program make_project(const ProjectionCase& shape, RandomData& random) {
  Program program;
  Project op{.in = program.add_buffer("in", shape.columns), .add_to_out = shape.has(kAdd)};
  if (shape.has(kNorm)) op.norm = random.norm(shape.columns);
  int width = 0;
  for (const auto [type, channels] : shape.parts) {
    op.segments.push_back({random.matrix(type, channels, shape.columns)});
    // The second segment goes without, and the third has a bias that isn't f32.
    if (shape.has(kBias) && op.segments.size() != 2) {
      op.segments.back().bias = random.weight(width == 0 ? kF32 : kF16, 1, channels, 1);
    }
    width += channels;
  }
  op.out = program.add_buffer("out", width);
  program.ops.push_back({op});
  return program;
}

// Runs a Program of one op from its first buffer to its second.
std::vector<float> evaluate(Device& device, const Program& program, int rows, const Inputs& inputs,
                            std::span<const float> earlier_out) {
  const auto backend = device.load(program, plain_limits(rows));
  backend->write_buffer(0, inputs.values);
  backend->write_buffer(1, earlier_out);
  backend->run(plain_step(rows));
  return backend->read_buffer(1, rows);
}

void compare(Trial& trial, const Program& program, int rows, const Inputs& inputs,
             std::vector<float> tolerances) {
  const std::vector<float> earlier_out = trial.random.normals(tolerances.size());
  const std::vector<float> expected = evaluate(trial.reference, program, rows, inputs, earlier_out);
  for (size_t i = 0; i < tolerances.size(); ++i) tolerances[i] += kSumRounding * std::abs(expected[i]);
  expect_close("out", evaluate(trial.tested, program, rows, inputs, earlier_out), expected, tolerances,
               program.buffers[1].width);
}

// Both arguments are [rows][gate, up][channels].
std::vector<float> gated_tolerances(const Gating& gating, std::span<const float> products,
                                    std::span<const float> errors, int channels) {
  const float steepest = gating.cubic > 0 ? kSteepestGelu : kSteepestSilu;
  std::vector<float> tolerances;
  for (size_t first = 0; first < products.size(); first += 2 * channels) {
    for (size_t gate = first, up = first + channels; gate < first + channels; ++gate, ++up) {
      const auto gate_factor = static_cast<float>(exact_gating(gating, products[gate], 1 - gating.up_offset));
      const float up_factor = std::clamp(products[up], -gating.limit, gating.limit) + gating.up_offset;
      tolerances.push_back(steepest * errors[gate] * (std::abs(up_factor) + errors[up]) +
                           std::abs(gate_factor) * errors[up]);
    }
  }
  return tolerances;
}

void check_projection(const ProjectionCase& shape, Trial& trial) {
  const Program project = make_project(shape, trial.random);
  const auto& op = std::get<Project>(project.ops[0].kind);
  const Inputs inputs = make_inputs(shape, op.norm, trial.random);
  const std::vector<float> tolerances = product_tolerances(shape, op, inputs);
  if (!shape.has(kGated)) return compare(trial, project, shape.rows, inputs, tolerances);

  const int channels = shape.parts[0].channels;
  Program gated = project;
  gated.buffers[op.out].width = channels;
  gated.ops = {
      {GatedProject{op.in, op.norm, op.segments[0].weight, op.segments[1].weight, op.out, shape.gating}}};
  const std::vector<float> products =
      evaluate(trial.reference, project, shape.rows, inputs, std::vector<float>(tolerances.size()));
  compare(trial, gated, shape.rows, inputs, gated_tolerances(shape.gating, products, tolerances, channels));
}

void add(std::vector<Check>& checks, Level level, const ProjectionCase& shape) {
  checks.push_back({name_of(shape), level, [shape](Trial& trial) { check_projection(shape, trial); }});
}

void add_format_checks(std::vector<Check>& checks, const WeightFormat& format) {
  const WeightType type = format.type;
  const auto by_block = [&](int floats, int narrow, int wide) {
    return format.block_weights == 1 ? floats : format.block_weights == kNarrowGroup ? narrow : wide;
  };
  const int small = by_block(75, 96, 256);
  add(checks, Level::kQuick, {{{type, 19}}, by_block(301, 288, 512), 1, kNorm | kBias});
  add(checks, Level::kQuick, {{{type, 19}}, small, 3, kAdd | kRounded});
  add(checks, Level::kQuick, {{{type, 19}}, small, 35});

  const int medium = by_block(1001, 576, 768);
  for (const int rows : {1, 2, 7, 64, 513}) {
    add(checks, Level::kStandard, {{{type, rows < 64 ? 331 : 75}}, medium, rows});
    add(checks, Level::kStandard, {{{type, 37}}, medium, rows, kNorm | kBias | kAdd | kRounded});
    add(checks, Level::kStandard, {{{type, 43}, {type, 43}}, small, rows, kGated | kNorm});
  }
  for (const int rows : {1, 5, 20}) {
    add(checks, Level::kStandard, {{{type, 1}}, by_block(1, 32, 256), rows, kBias});
    add(checks, Level::kStandard, {{{type, 32}}, by_block(5000, 4896, 4864), rows, kAdd});
  }
  for (const int rows : {1, 63, 64, 512})
    add(checks, Level::kStandard, {{{type, 21}}, small, rows, kHuge | kAdd});

  for (const int rows : {3, 4, 5, 6, 8, 9, 15, 16, 17, 31, 32, 33, 127, 128, 129, 257}) {
    add(checks, Level::kFull, {{{type, 261}}, by_block(1283, 1312, 1280), rows, kNorm | kBias | kAdd});
    add(checks, Level::kFull, {{{type, 133}, {type, 133}}, medium, rows, kGated | kRounded});
  }
  for (const int rows : {1, 8, 70}) add(checks, Level::kFull, {{{type, 136}}, 18944, rows, kAdd});
}

void add_mixed_checks(std::vector<Check>& checks) {
  add(checks, Level::kQuick, {{{kQ8_0, 19}, {kQ8_0, 19}}, 64, 1, kGated, kGeluGating});
  for (const int rows : {1, 3, 35}) {
    add(checks, Level::kQuick, {{{kQ4_K, 16}, {kQ8_0, 5}, {kQ6_K, 9}}, 256, rows, kNorm | kBias});
    add(checks, Level::kQuick, {{{kQ4_K, 19}, {kQ4_K, 19}}, 256, rows, kGated | kNorm});
  }
  for (const int rows : {1, 2, 7, 64, 513}) {
    const auto add_standard = [&](const std::vector<Part>& parts, int columns, unsigned features) {
      add(checks, Level::kStandard, {parts, columns, rows, features});
    };
    add_standard({{kQ4_K, 128}, {kQ4_K, 32}, {kQ6_K, 32}}, 512, kNorm | kBias);
    add_standard({{kQ5_K, 27}, {kF16, 13}, {kQ5_0, 41}, {kF32, 3}}, 256, kBias | kAdd | kRounded);
    add_standard({{kQ5_0, 45}, {kQ4_1, 18}, {kQ8_0, 18}}, 96, kNorm | kTiny);
    add_standard({{kQ4_K, 53}, {kQ6_K, 53}}, 512, kGated | kNorm | kRounded);
    add_standard({{kQ8_0, 29}, {kQ5_K, 29}}, 256, kGated);
    add_standard({{kBF16, 29}, {kQ4_0, 29}}, 96, kGated | kNorm);
    // As before a delta net.
    add_standard({{kQ6_K, 96}, {kF32, 6}, {kF32, 6}, {kQ4_K, 64}}, 256, kNorm);
    add_standard({{kQ4_K, 32}, {kQ5_K, 32}, {kQ6_K, 40}, {kBF16, 3}, {kQ8_0, 3}, {kQ4_K, 48}}, 512,
                 kNorm | kBias);
    for (const Gating& gating : {kGeluGating, kClampedGating}) {
      add(checks, Level::kStandard, {{{kQ4_K, 37}, {kQ4_K, 37}}, 256, rows, kGated | kNorm, gating});
      add(checks, Level::kStandard, {{{kQ8_0, 21}, {kF16, 21}}, 96, rows, kGated, gating});
    }
  }
  for (const int rows : {1, 63, 64, 512}) {
    add(checks, Level::kStandard, {{{kQ4_K, 24}, {kQ4_K, 24}}, 512, rows, kGated | kHuge});
    add(checks, Level::kStandard, {{{kQ8_0, 24}, {kQ8_0, 24}}, 96, rows, kGated | kHuge, kGeluGating});
    add(checks, Level::kStandard, {{{kQ6_K, 24}, {kF16, 24}}, 512, rows, kNorm | kHuge});
  }
  for (const int rows : {1, 8, 40}) {
    add(checks, Level::kFull, {{{kQ4_K, 3584}, {kQ4_K, 512}, {kQ6_K, 512}}, 3584, rows, kNorm | kBias});
    add(checks, Level::kFull, {{{kQ4_K, 18944}, {kQ4_K, 18944}}, 256, rows, kGated | kNorm});
    add(checks, Level::kFull, {{{kQ6_K, 152064}}, 256, rows, kNorm});
  }
}

}  // namespace

// Enough channels for every wave of a GPU's block, and part of a second block.
std::vector<Check> list_product_checks(int rows) {
  std::vector<Check> checks;
  for (const WeightFormat& format : weight_formats())
    add(checks, Level::kStandard, {{{format.type, 135}}, 256, rows, kNorm | kBias | kAdd});
  add(checks, Level::kStandard, {{{kQ4_K, 67}, {kQ4_K, 67}}, 1280, rows, kGated | kNorm});
  return checks;
}

void add_projection_checks(std::vector<Check>& checks) {
  // Between them, these reach each shape of block that a GPU takes by default.
  for (const int rows : {13, 29, 125, 131})
    std::ranges::move(list_product_checks(rows), std::back_inserter(checks));
  for (const WeightFormat& format : weight_formats()) add_format_checks(checks, format);
  add_mixed_checks(checks);
}

}  // namespace ruddle::harness
