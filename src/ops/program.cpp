#include "ops/program.h"

#include <unordered_set>
#include <utility>

namespace ruddle {
namespace {

struct WeightCollector {
  std::vector<const Weight*> found;

  void add(const std::optional<RmsNorm>& norm) {
    if (norm) found.push_back(&norm->weight);
  }
  void operator()(const Embed& op) { found.push_back(&op.table); }
  void operator()(const Project& op) {
    add(op.norm);
    for (const Project::Segment& segment : op.segments) {
      found.push_back(&segment.weight);
      if (segment.bias) found.push_back(&*segment.bias);
    }
  }
  void operator()(const GatedProject& op) {
    add(op.norm);
    found.insert(found.end(), {&op.gate, &op.up});
  }
  void operator()(const ProjectHeads& op) { found.push_back(&op.weight); }
  void operator()(const Route& op) {
    add(op.norm);
    found.push_back(&op.router);
    if (op.bias) found.push_back(&*op.bias);
  }
  void operator()(const Experts& op) { found.insert(found.end(), {&op.gate, &op.up, &op.down}); }
  void operator()(const RopeStore& op) {
    add(op.query_norm);
    add(op.key_norm);
  }
  void operator()(const Attention&) {}
  void operator()(const SelectOutputs&) {}
  void operator()(const Sample&) {}
};

}  // namespace

std::vector<float> Weight::to_floats() const {
  std::vector<float> values(static_cast<size_t>(rows) * columns);
  dequantize(type, data, values);
  return values;
}

BufferId Program::add_buffer(std::string name, int width, Buffer::Rows rows) {
  buffers.push_back({std::move(name), width, rows});
  return static_cast<BufferId>(buffers.size()) - 1;
}

std::vector<const Weight*> Program::weights() const {
  std::vector<const Weight*> distinct;
  std::unordered_set<std::string_view> seen;
  for (const Op& op : ops) {
    for (const Weight* weight : weights_of(op)) {
      if (seen.insert(weight->name).second) distinct.push_back(weight);
    }
  }
  return distinct;
}

const Sample* Program::sample() const {
  return ops.empty() ? nullptr : std::get_if<Sample>(&ops.back().kind);
}

const Experts* hosted_experts(const Op& op) {
  const auto* experts = std::get_if<Experts>(&op.kind);
  return experts != nullptr && experts->hosted ? experts : nullptr;
}

std::vector<const Weight*> weights_of(const Op& op) {
  WeightCollector collector;
  std::visit(collector, op.kind);
  return std::move(collector.found);
}

}  // namespace ruddle
