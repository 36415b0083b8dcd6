#include "backends/reference/reference_device.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/host/host_backend.h"
#include "backends/host/host_bandwidth.h"
#include "backends/reference/reference_sampler.h"
#include "base/cpu_features.h"

namespace ruddle {
namespace {

double dot(const float* a, const float* b, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += double{a[i]} * b[i];
  return sum;
}

// Norms `count` vectors that lie one after another.
void apply_norm(const std::optional<RmsNorm>& norm, float* values, int count) {
  if (!norm) return;
  const std::vector<float> weight = norm->weight.to_floats();
  const int width = norm->weight.columns;
  for (int vector = 0; vector < count; ++vector, values += width) {
    const double scale = 1 / std::sqrt(dot(values, values, width) / width + norm->epsilon);
    for (int i = 0; i < width; ++i) values[i] = static_cast<float>(values[i] * scale * weight[i]);
  }
}

// in is [rows][weight.columns]. The result is [rows][weight.rows].
std::vector<double> multiply(const Weight& weight, const std::vector<float>& in) {
  if (in.empty()) return {};
  const size_t rows = in.size() / weight.columns;
  std::vector<double> out(rows * weight.rows);
  std::vector<float> weights(weight.columns);
  for (int channel = 0; channel < weight.rows; ++channel) {
    dequantize(weight.type, weight.row(channel), weights);
    for (size_t row = 0; row < rows; ++row) {
      out[row * weight.rows + channel] = dot(weights.data(), &in[row * weight.columns], weight.columns);
    }
  }
  return out;
}

// Turns `heads` heads that lie one after another.
void turn(const Rope& rope, int position, float* values, int heads, int head_size) {
  const int pairs = static_cast<int>(rope.frequencies.size());
  const bool adjacent = rope.pairing == Rope::Pairing::kAdjacent;
  for (int pair = 0; pair < pairs; ++pair) {
    // The angle is rounded to f32, as it was in training.
    const double angle = static_cast<float>(position) * rope.frequencies[pair];
    const double cosine = std::cos(angle) * rope.magnitude;
    const double sine = std::sin(angle) * rope.magnitude;
    for (int head = 0; head < heads; ++head) {
      float& first = values[head * head_size + (adjacent ? 2 * pair : pair)];
      float& second = values[head * head_size + (adjacent ? 2 * pair + 1 : pair + pairs)];
      const double turned_first = first * cosine - second * sine;
      second = static_cast<float>(first * sine + second * cosine);
      first = static_cast<float>(turned_first);
    }
  }
}

class ReferenceBackend final : public HostBackend {
 public:
  ReferenceBackend(const Program& program, const StepLimits& limits) : HostBackend(program, limits) {}

 private:
  std::vector<float> normed_input(BufferId buffer, const std::optional<RmsNorm>& norm) const {
    const Activations in = activations(buffer);
    std::vector<float> values(in.row(0), in.row(in.rows));
    apply_norm(norm, values.data(), in.rows);
    return values;
  }

  // [2 * kv_heads][head_size]: the keys, then the values.
  Half* cache_slot(int cache_layer, const Step::Sequence& sequence, int position) const {
    const CacheLayer& layer = program().cache_layers[cache_layer];
    return cache_page(cache_layer, sequence.pages[position / kPageTokens]) +
           position % kPageTokens * 2 * layer.kv_heads * layer.head_size;
  }

  void execute(const Project& op) override {
    const std::vector<float> in = normed_input(op.in, op.norm);
    const Activations out = activations(op.out);
    int first_channel = 0;
    for (const auto& [weight, bias] : op.segments) {
      const std::vector<double> products = multiply(weight, in);
      const std::vector<float> biases = bias ? bias->to_floats() : std::vector<float>(weight.rows);
      for (int row = 0; row < out.rows; ++row) {
        for (int channel = 0; channel < weight.rows; ++channel) {
          float& result = out.row(row)[first_channel + channel];
          const double product = products[static_cast<size_t>(row) * weight.rows + channel];
          result = static_cast<float>(product + biases[channel] + (op.add_to_out ? result : 0));
        }
      }
      first_channel += weight.rows;
    }
  }

  void execute(const GatedProject& op) override {
    const std::vector<float> in = normed_input(op.in, op.norm);
    const std::vector<double> gate = multiply(op.gate, in);
    const std::vector<double> up = multiply(op.up, in);
    float* out = activations(op.out).data;
    for (size_t i = 0; i < gate.size(); ++i)
      out[i] = static_cast<float>(gate[i] / (1 + std::exp(-gate[i])) * up[i]);
  }

  void execute(const RopeStore& op) override {
    const CacheLayer& layer = program().cache_layers[op.cache_layer];
    const int kv_heads = layer.kv_heads, head_size = layer.head_size;
    const Activations qkv = activations(op.qkv);
    for (int index = 0; index < qkv.rows; ++index) {
      const Row& row = rows()[index];
      float* queries = qkv.row(index);
      float* keys = queries + op.heads * head_size;
      apply_norm(op.query_norm, queries, op.heads);
      apply_norm(op.key_norm, keys, kv_heads);
      turn(program().ropes[op.rope], row.position, queries, op.heads + kv_heads, head_size);
      Half* slot = cache_slot(op.cache_layer, *row.sequence, row.position);
      for (int i = 0; i < 2 * kv_heads * head_size; ++i) slot[i] = to_half(keys[i]);
    }
  }

  void execute(const Attention& op) override {
    for (int row = 0; row < std::ssize(rows()); ++row) {
      for (int head = 0; head < op.heads; ++head) attend(op, row, head);
    }
  }

  void attend(const Attention& op, int row, int head) const {
    const CacheLayer& layer = program().cache_layers[op.cache_layer];
    const int kv_heads = layer.kv_heads, head_size = layer.head_size;
    const int kv_head = head / (op.heads / kv_heads);
    const Step::Sequence& sequence = *rows()[row].sequence;
    const int end = rows()[row].position + 1;
    const int begin = op.window > 0 ? std::max(end - op.window, 0) : 0;

    const float* query = activations(op.query).row(row) + head * head_size;
    std::vector<double> scores(end - begin);
    for (int position = begin; position < end; ++position) {
      const Half* key = cache_slot(op.cache_layer, sequence, position) + kv_head * head_size;
      double sum = 0;
      for (int i = 0; i < head_size; ++i) sum += double{query[i]} * to_float(key[i]);
      scores[position - begin] = sum * op.scale;
    }

    const double best = std::ranges::max(scores);
    double total = 0;
    std::vector<double> sums(head_size);
    for (int position = begin; position < end; ++position) {
      const Half* value = cache_slot(op.cache_layer, sequence, position) + (kv_heads + kv_head) * head_size;
      const double weight = std::exp(scores[position - begin] - best);
      total += weight;
      for (int i = 0; i < head_size; ++i) sums[i] += weight * to_float(value[i]);
    }
    float* out = activations(op.out).row(row) + head * head_size;
    for (int i = 0; i < head_size; ++i) out[i] = static_cast<float>(sums[i] / total);
  }

  Token pick_token(std::span<const float> logits, const Step::Output& output) override {
    return reference_sample(logits, output.sampling, output.draw_key);
  }
};

class ReferenceDevice final : public Device {
 public:
  ReferenceDevice() {
    const SystemMemory memory = system_memory();
    info_ = {DeviceInfo::Kind::kReference, "reference",           cpu_name(), "scalar",
             memory.total_bytes,           memory.available_bytes};
  }

  const DeviceInfo& info() const override { return info_; }

  Footprint footprint(const Program& program, const StepLimits& limits) const override {
    return host_footprint(program, limits);
  }

  std::unique_ptr<Backend> load(const Program& program, const StepLimits& limits) override {
    return std::make_unique<ReferenceBackend>(program, limits);
  }

  double measure_read_bandwidth() override {
    ThreadPool one_thread(1);
    return measure_host_bandwidth(one_thread, [](const uint64_t* words, size_t count) {
      return std::accumulate(words, words + count, uint64_t{0});
    });
  }

 private:
  DeviceInfo info_;
};

}  // namespace

std::unique_ptr<Device> open_reference_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace ruddle
