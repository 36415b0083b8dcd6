// The harness must notice the smallest faults that a kernel could have.
#include "backends/harness/harness.h"

#include <gmock/gmock.h>

#include <deque>

#include "backends/harness/timing.h"
#include "backends/reference/reference_device.h"

namespace ruddle::harness {
namespace {

using testing::ContainsRegex;
using testing::IsEmpty;
using testing::Not;

struct Fault {
  std::function<void(Program&)> in_program = [](Program&) {};
  std::function<void(Step&)> in_step = [](Step&) {};
};

// The reference backend, given a slightly different Program or Step than it was asked to run.
class FaultyBackend final : public Backend {
 public:
  FaultyBackend(Device& device, Program program, const StepLimits& limits, const Fault& fault)
      : program_(std::move(program)), fault_(fault) {
    fault.in_program(program_);
    backend_ = device.load(program_, limits);
  }

  void submit(const Step& step) override {
    Step changed = step;
    fault_.in_step(changed);
    backend_->submit(changed);
  }
  StepResult collect() override { return backend_->collect(); }
  void write_buffer(BufferId buffer, std::span<const float> values) override {
    backend_->write_buffer(buffer, values);
  }
  std::vector<float> read_buffer(BufferId buffer, int rows) override {
    return backend_->read_buffer(buffer, rows);
  }

 private:
  Program program_;
  const Fault& fault_;
  std::unique_ptr<Backend> backend_;
};

class FaultyDevice final : public Device {
 public:
  explicit FaultyDevice(Fault fault) : fault_(std::move(fault)) {}

  const DeviceInfo& info() const override { return device_->info(); }
  Footprint footprint(const Program& program, const StepLimits& limits) const override {
    return device_->footprint(program, limits);
  }
  std::unique_ptr<Backend> load(const Program& program, const StepLimits& limits) override {
    return std::make_unique<FaultyBackend>(*device_, program, limits, fault_);
  }
  double measure_read_bandwidth() override { return device_->measure_read_bandwidth(); }

 private:
  Fault fault_;
  std::unique_ptr<Device> device_ = open_reference_device();
};

// Empty if all the checks pass.
std::string first_failure(const Fault& fault, Level level, const std::string& filter) {
  FaultyDevice device(fault);
  for (const Check& check : list_checks(level, filter)) {
    if (const auto failure = run_check(check, device)) return *failure;
  }
  return "";
}

template <class Kind>
Fault in_op(const std::function<void(Kind&)>& change) {
  return {.in_program = [change](Program& program) {
    for (Op& op : program.ops) {
      if (auto* kind = std::get_if<Kind>(&op.kind)) change(*kind);
    }
  }};
}

Fault in_outputs(const std::function<void(Step::Output&)>& change) {
  return {.in_step = [change](Step& step) { std::ranges::for_each(step.outputs, change); }};
}

// Multiplies `count` neighbouring weights of the last channel by `factor`.
Fault in_weights(int count, float factor) {
  return in_op<Project>([=, kept = std::make_shared<std::deque<std::vector<float>>>()](Project& op) {
    Weight& weight = op.segments[0].weight;
    std::vector<float>& values = kept->emplace_back(weight.to_floats());
    for (float& value : std::span(values).last(count)) value *= factor;
    weight.type = WeightType::kF32;
    weight.data = reinterpret_cast<const std::byte*>(values.data());
  });
}

TEST(Harness, PassesASoundDevice) { EXPECT_THAT(first_failure({}, Level::kQuick, ""), IsEmpty()); }

TEST(Harness, CatchesOneWrongScaleOrLaneInEveryFormat) {
  for (const WeightFormat& format : weight_formats()) {
    const std::string filter = "project " + std::string(format.name) + " 19x";
    const auto located = ContainsRegex("out at row [0-9]+, column 18 is .*, expected .* within");
    EXPECT_THAT(first_failure(in_weights(16, 1.05F), Level::kQuick, filter), located) << format.name;
    EXPECT_THAT(first_failure(in_weights(2, 0), Level::kQuick, filter), located) << format.name;
    EXPECT_THAT(first_failure(in_weights(4, 0), Level::kQuick, filter + " rows=1"), located) << format.name;
  }
}

TEST(Harness, CatchesWrongProjections) {
  const auto failure = [](const Fault& fault, const char* filter) {
    return first_failure(fault, Level::kStandard, filter);
  };
  EXPECT_THAT(failure(in_op<Project>([](Project& op) { op.norm->epsilon = 1e-6F; }), "tiny"), Not(IsEmpty()));
  EXPECT_THAT(failure(in_op<Project>([](Project& op) { op.add_to_out = false; }), "add"), Not(IsEmpty()));
  EXPECT_THAT(failure(in_op<Project>([](Project& op) { op.segments[0].bias.reset(); }), "bias"),
              Not(IsEmpty()));
  EXPECT_THAT(failure(in_op<GatedProject>([](GatedProject& op) { std::swap(op.gate, op.up); }), "gated"),
              Not(IsEmpty()));
}

TEST(Harness, CatchesWrongAttention) {
  const auto swap_old_pages = [](Step& step) {
    std::vector<PageId>& pages = step.sequences[0].pages;
    if (pages.size() > 50) pages[7] = pages[8];
  };
  const auto nudge_rope = [](Program& program) { program.ropes[1].frequencies[3] *= 1.01F; };
  for (const auto& [fault, filter] :
       {std::pair{in_op<Attention>([](Attention& op) { op.scale *= 1.02F; }), "attention rows=1@2500"},
        {in_op<Attention>([](Attention& op) { ++op.window; }), "attention window=1500"},
        {in_op<RopeStore>([](RopeStore& op) { op.key_norm = op.query_norm; }), "attention norms"},
        {{.in_step = swap_old_pages}, "attention size=128 rows=1@2500"},
        {{.in_program = nudge_rope}, "rope"}}) {
    EXPECT_THAT(first_failure(fault, Level::kStandard, filter), ContainsRegex("at row")) << filter;
  }
}

TEST(Harness, CatchesWrongSampling) {
  const auto forget_sampled_tokens = [](Step& step) {
    for (Token& token : step.tokens) token = token < 0 ? sampled_by_previous_step(0) : token;
  };
  for (const auto& [fault, filter] :
       {std::pair{in_outputs([](Step::Output& out) { out.sampling.top_k += out.sampling.top_k > 1; }),
                  "plain"},
        {in_outputs([](Step::Output& out) { out.sampling.top_p *= 1.1F; }), "plain"},
        {in_outputs([](Step::Output& out) { out.sampling.min_p *= 0.8F; }), "plain"},
        {in_outputs([](Step::Output& out) { out.penalize_row_token = false; }), "penalties"},
        {in_op<Sample>([](Sample& op) { ++op.choices; }), "plain"},
        {{.in_step = forget_sampled_tokens}, "queued"}}) {
    EXPECT_THAT(first_failure(fault, Level::kStandard, filter), ContainsRegex("is token [0-9]+, expected"))
        << filter;
  }
}

TEST(Harness, CatchesAModelThatDependsOnItsBatch) {
  const auto misplace_second_sequence = [](Step& step) {
    if (step.sequences.size() > 1 && step.sequences[1].first_position > 0) --step.sequences[1].first_position;
  };
  EXPECT_THAT(first_failure({.in_step = misplace_second_sequence}, Level::kQuick, "model"),
              ContainsRegex("logits beside other sequences"));
}

TEST(Harness, CountsTheBytesThatATimedOpReads) {
  const std::vector<Timing> timings = list_timings("sample greedy rows=1");
  ASSERT_EQ(timings.size(), 1);
  EXPECT_EQ(timings[0].measure(*open_reference_device()).bytes, 152064 * sizeof(float));
}

}  // namespace
}  // namespace ruddle::harness
