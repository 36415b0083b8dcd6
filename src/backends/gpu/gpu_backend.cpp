#include "backends/gpu/gpu_backend.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>
#include <set>
#include <utility>

#include "backends/gpu/cache_pools.h"
#include "backends/gpu/forward_pass.h"
#include "backends/gpu/memory_map.h"
#include "backends/gpu/peer_check.h"
#include "backends/gpu/step_runner.h"
#include "backends/gpu/weight_upload.h"
#include "base/error.h"
#include "base/log.h"

namespace ruddle::gpu {
namespace {

void read_scores(const SampleScores& scores, int alternatives, StepResult::Output& output) {
  output.log_probability = scores.log_probability;
  for (int i = 0; i < std::min(alternatives, kMostAlternatives); ++i) {
    if (std::isfinite(scores.alternatives[i].log_probability))
      output.alternatives.push_back(scores.alternatives[i]);
  }
}

class GpuBackend final : public StageBackend {
 public:
  GpuBackend(Gpu& gpu, const Program& program, const StepLimits& limits, const LoadSettings& settings)
      : gpu_(gpu),
        driver_(gpu.driver()),
        id_(settings.id),
        limits_(limits),
        ops_(static_cast<int>(program.ops.size())),
        inputs_(program, limits),
        memory_(MemoryMap(program, limits, gpu.family()).allocate(driver_)),
        pass_(gpu, memory_.program, inputs_) {
    upload_weights(gpu, memory_.program);
    for (Flight& flight : flights_) {
      flight.inputs = driver_.allocate_pinned(inputs_.capacity);
      flight.tokens = driver_.allocate_pinned(sizeof(Token) * std::max(limits.outputs, 1));
      flight.done = driver_.create_event();
    }
    if (!memory_.program.hosted.empty()) {
      RUDDLE_INVARIANT(settings.host != nullptr);
      hosted_.emplace(gpu, memory_.program, pass_.parts(), *settings.host, limits, settings.policy);
    }
    runner_.emplace(driver_, program, pass_, hosted_ ? &*hosted_ : nullptr, settings.record_steps);
  }

  ~GpuBackend() override {
    try {
      driver_.wait_for_all();
    } catch (const Error& error) {
      log_debug("while unloading: {}", error.what());
    }
  }

  void start_early(const Step& step) override {
    begin(step);
    run_ops(0, ops_);
    started_early_ = true;
  }

  void submit(const Step& step) override {
    if (started_early_) {
      upload_inputs(step);  // This changes only what the sampler reads.
    } else {
      start_early(step);
    }
    started_early_ = false;
    finish(step);
  }

  void begin(const Step& step) override {
    upload_inputs(step);
    runner_->begin(written_.shape);
  }

  void run_ops(int first, int end) override { runner_->run(first, end); }

  void finish(const Step& step) override {
    Flight& flight = flights_[submitted_ % kStepsInFlight];
    queue_results(step, flight);
    driver_.mark(flight.done.get());
    ++submitted_;
    runner_->finish();
  }

  bool works_in_submit() const override { return hosted_.has_value(); }
  ExpertTraffic expert_traffic() const override { return hosted_ ? hosted_->traffic() : ExpertTraffic(); }

  StepResult collect() override {
    RUDDLE_INVARIANT(collected_ < submitted_);
    const Flight& flight = flights_[collected_++ % kStepsInFlight];
    driver_.wait(flight.done.get());
    StepResult result;
    result.outputs.resize(flight.wanted.size());
    for (size_t i = 0; i < flight.wanted.size(); ++i) {
      if (flight.wanted[i].token)
        result.outputs[i].token = reinterpret_cast<const Token*>(flight.tokens.get())[i];
      if (flight.wanted[i].scores && result.outputs[i].token != kBrokenLogits) {
        read_scores(reinterpret_cast<const SampleScores*>(flight.scores.get())[i],
                    flight.wanted[i].alternatives, result.outputs[i]);
      }
      if (flight.wanted[i].logits) {
        const Activations& logits = memory_.program.sample->logits;
        const float* row = reinterpret_cast<const float*>(flight.logits.get()) + i * logits.stride;
        result.outputs[i].logits.assign(row, row + logits.width);
      }
    }
    return result;
  }

  std::string page_layout() const override { return page_layout_name(gpu_.family()); }

  size_t page_bytes(PagePoolKind pool) const override {
    size_t total = 0;
    for_each_layer_of_page(pool, 0, [&](char*, size_t, size_t bytes) { total += bytes; });
    return total;
  }

  void read_page(PagePoolKind pool, PageId page, std::span<std::byte> bytes) override {
    RUDDLE_INVARIANT(bytes.size() == page_bytes(pool));
    std::byte* pinned = staging(bytes.size());
    for_each_layer_of_page(pool, page, [&](const char* device, size_t offset, size_t count) {
      driver_.download(pinned + offset, device, count);
    });
    driver_.wait_for_all();
    std::copy_n(pinned, bytes.size(), bytes.data());
  }

  void write_page(PagePoolKind pool, PageId page, std::span<const std::byte> bytes) override {
    RUDDLE_INVARIANT(bytes.size() == page_bytes(pool));
    std::byte* pinned = staging(bytes.size());
    std::ranges::copy(bytes, pinned);
    for_each_layer_of_page(pool, page, [&](char* device, size_t offset, size_t count) {
      driver_.upload(device, pinned + offset, count);
    });
    driver_.wait_for_all();
  }

  void write_buffer(BufferId id, std::span<const float> values) override {
    const Activations& buffer = memory_.program.buffers[id];
    const size_t rows = values.size() / buffer.width, bytes = rows * buffer.stride * sizeof(float);
    if (rows == 0) return;
    auto* pinned = reinterpret_cast<float*>(staging(bytes));
    for (size_t row = 0; row < rows; ++row) {
      float* padding = std::copy_n(&values[row * buffer.width], buffer.width, pinned + row * buffer.stride);
      std::fill_n(padding, buffer.stride - buffer.width, 0.0F);
    }
    driver_.upload(buffer.values, pinned, bytes);
    driver_.wait_for_all();
  }

  std::vector<float> read_buffer(BufferId id, int rows) override {
    const Activations& buffer = memory_.program.buffers[id];
    const size_t bytes = sizeof(float) * rows * buffer.stride;
    if (rows == 0) return {};
    auto* pinned = reinterpret_cast<float*>(staging(bytes));
    driver_.download(pinned, buffer.values, bytes);
    driver_.wait_for_all();
    std::vector<float> values;
    values.reserve(static_cast<size_t>(rows) * buffer.width);
    for (int row = 0; row < rows; ++row) {
      const float* start = pinned + static_cast<size_t>(row) * buffer.stride;
      values.insert(values.end(), start, start + buffer.width);
    }
    return values;
  }

  void connect(StageBackend& other) override {
    auto* peer = dynamic_cast<GpuBackend*>(&other);
    if (peer == nullptr) return;
    static_assert(kPeerCheckBytes <= kWorkspaceBytes);
    const PeerCopies copies = check_peer_copies({driver_, memory_.program.workspace},
                                                {peer->driver_, peer->memory_.program.workspace});
    if (copies == PeerCopies::kSound) {
      peers_.insert(peer);
      peer->peers_.insert(this);
    } else if (copies == PeerCopies::kBroken) {
      log_warning("copies between {} and {} deliver wrong bytes, so they go through host memory", id_,
                  peer->id_);
    }
  }

  void take_buffer(StageBackend& from, BufferId id, int rows) override {
    if (!peers_.contains(&from)) return StageBackend::take_buffer(from, id, rows);
    if (rows == 0) return;
    auto& peer = static_cast<GpuBackend&>(from);
    const Activations& buffer = memory_.program.buffers[id];
    peer.driver_.wait_for_all();
    driver_.copy_from(peer.driver_, buffer.values, peer.memory_.program.buffers[id].values,
                      sizeof(float) * rows * buffer.stride);
    driver_.wait_for_all();  // The peer's next step will overwrite the source.
  }

 private:
  // The host's side of one step. The card may still be reading the previous step's, so each has its own.
  struct Flight {
    struct Wanted {
      bool token;
      bool logits;
      bool scores;
      int alternatives;
    };
    Owned<std::byte> inputs;
    Owned<std::byte> tokens;
    Owned<std::byte> logits;  // Only once a step has asked for them.
    Owned<std::byte> scores;  // Likewise.
    Owned<Event> done;
    std::vector<Wanted> wanted;
  };

  // Calls visit(address on the card, offset within the page's bytes, count).
  template <class Visit>
  void for_each_layer_of_page(PagePoolKind kind, PageId page, Visit visit) const {
    size_t offset = 0;
    const auto visit_layer = [&](void* pages, size_t bytes) {
      if (bytes > 0) visit(static_cast<char*>(pages) + page * bytes, offset, bytes);
      offset += bytes;
    };
    if (kind == PagePoolKind::kState) {
      for (const StateSlots& state : memory_.program.states)
        visit_layer(state.values, sizeof(float) * state.slot_values);
    }
    const int pool = kind == PagePoolKind::kExact ? kExactPool : kMainPool;
    for (const auto& [cache, home, block_keys, block_key_bytes] : memory_.program.caches) {
      if (kind == PagePoolKind::kExact || kind == home)
        visit_layer(cache.pools[pool].pages, gpu::page_bytes(cache, pool));
      if (kind == PagePoolKind::kMain) visit_layer(block_keys, block_key_bytes);
    }
  }

  // Pinned memory for a copy that is over before the next begins.
  std::byte* staging(size_t bytes) {
    if (bytes > staging_bytes_) {
      staging_.reset();
      staging_bytes_ = 0;
      staging_ = driver_.allocate_pinned(std::bit_ceil(bytes));
      staging_bytes_ = std::bit_ceil(bytes);
    }
    return staging_.get();
  }

  int first_result(uint64_t step) const { return static_cast<int>(step % kStepsInFlight) * limits_.outputs; }

  void upload_inputs(const Step& step) {
    RUDDLE_INVARIANT(submitted_ - collected_ < kStepsInFlight);
    RUDDLE_INVARIANT(std::ssize(step.tokens) <= limits_.rows && std::ssize(step.outputs) <= limits_.outputs &&
                     std::ssize(step.sequences) <= limits_.sequences);
    const Flight& flight = flights_[submitted_ % kStepsInFlight];
    written_ = write_step_inputs(step, inputs_, gpu_.family().wave_size,
                                 first_result(submitted_ + kStepsInFlight - 1), flight.inputs.get());
    driver_.upload(memory_.program.step_inputs, flight.inputs.get(), written_.bytes);
  }

  void queue_results(const Step& step, Flight& flight) {
    const std::optional<SampleArguments>& sample = memory_.program.sample;
    flight.wanted.clear();
    for (const Step::Output& output : step.outputs) {
      flight.wanted.push_back({sample && output.wants_token, sample && output.wants_logits,
                               sample && output.wants_token && output.wants_log_probabilities,
                               output.alternatives});
    }
    // Sampling adjusts the logits in place, so they leave first.
    if (std::ranges::any_of(flight.wanted, &Flight::Wanted::logits)) {
      const size_t row_bytes = sizeof(float) * sample->logits.stride;
      if (!flight.logits) flight.logits = driver_.allocate_pinned(row_bytes * limits_.outputs);
      driver_.download(flight.logits.get(), sample->logits.values, row_bytes * step.outputs.size());
    }
    if (std::ranges::any_of(flight.wanted, &Flight::Wanted::token)) {
      pass_.launch_sampling(written_, first_result(submitted_));
      driver_.download(flight.tokens.get(), memory_.program.sampled + first_result(submitted_),
                       sizeof(Token) * step.outputs.size());
    }
    if (std::ranges::any_of(flight.wanted, &Flight::Wanted::scores)) {
      if (!flight.scores) flight.scores = driver_.allocate_pinned(sizeof(SampleScores) * limits_.outputs);
      driver_.download(flight.scores.get(), sample->scores, sizeof(SampleScores) * step.outputs.size());
    }
  }

  Gpu& gpu_;
  Driver& driver_;
  std::string id_;
  StepLimits limits_;
  int ops_;
  StepInputLayout inputs_;
  MemoryMap::Allocated memory_;
  ForwardPass pass_;
  std::optional<HostedExperts> hosted_;
  std::optional<StepRunner> runner_;
  WrittenStep written_;  // The latest.
  bool started_early_ = false;
  std::array<Flight, kStepsInFlight> flights_;
  Owned<std::byte> staging_;
  size_t staging_bytes_ = 0;
  std::set<const StageBackend*> peers_;  // That this card copies from directly.
  uint64_t submitted_ = 0;
  uint64_t collected_ = 0;
};

}  // namespace

std::unique_ptr<StageBackend> load_on_gpu(Gpu& gpu, const Program& program, const StepLimits& limits,
                                          const LoadSettings& settings) {
  return std::make_unique<GpuBackend>(gpu, program, limits, settings);
}

}  // namespace ruddle::gpu
