#include "backends/gpu/gpu_backend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>

#include "backends/gpu/cache_pools.h"
#include "backends/gpu/forward_pass.h"
#include "backends/gpu/memory_map.h"
#include "backends/gpu/weight_upload.h"
#include "base/error.h"
#include "base/log.h"

namespace ruddle::gpu {
namespace {

// A longer step keeps the card busy while the host queues it, and seldom repeats its shape.
constexpr int kMostRecordedRows = 64;
constexpr size_t kMostRecordings = 128;

void read_scores(const SampleScores& scores, int alternatives, StepResult::Output& output) {
  output.log_probability = scores.log_probability;
  for (int i = 0; i < std::min(alternatives, kMostAlternatives); ++i) {
    if (std::isfinite(scores.alternatives[i].log_probability))
      output.alternatives.push_back(scores.alternatives[i]);
  }
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(Gpu& gpu, const Program& program, const StepLimits& limits, Operands operands, bool record_steps)
      : gpu_(gpu),
        driver_(gpu.driver()),
        limits_(limits),
        inputs_(program, limits),
        memory_(MemoryMap(program, limits, gpu.family()).allocate(driver_)),
        pass_(gpu, memory_.program, inputs_, operands),
        record_steps_(record_steps) {
    upload_weights(gpu, memory_.program);
    for (Flight& flight : flights_) {
      flight.inputs = driver_.allocate_pinned(inputs_.capacity);
      flight.tokens = driver_.allocate_pinned(sizeof(Token) * std::max(limits.outputs, 1));
      flight.done = driver_.create_event();
    }
  }

  ~GpuBackend() override {
    try {
      driver_.wait_for_all();
    } catch (const Error& error) {
      log_debug("while unloading: {}", error.what());
    }
  }

  void start_early(const Step& step) override {
    run_forward(upload_inputs(step).shape);
    started_early_ = true;
  }

  // After start_early(), the second upload changes only what the sampler reads.
  void submit(const Step& step) override {
    const WrittenStep written = upload_inputs(step);
    if (!std::exchange(started_early_, false)) run_forward(written.shape);
    Flight& flight = flights_[submitted_ % kStepsInFlight];
    queue_results(step, written, flight);
    driver_.mark(flight.done.get());
    ++submitted_;
  }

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
    std::byte* pinned = page_staging(pool, bytes.size());
    for_each_layer_of_page(pool, page, [&](const char* device, size_t offset, size_t count) {
      driver_.download(pinned + offset, device, count);
    });
    driver_.wait_for_all();
    std::copy_n(pinned, bytes.size(), bytes.data());
  }

  void write_page(PagePoolKind pool, PageId page, std::span<const std::byte> bytes) override {
    std::byte* pinned = page_staging(pool, bytes.size());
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
    const Owned<std::byte> pinned = driver_.allocate_pinned(bytes);
    std::memset(pinned.get(), 0, bytes);
    for (size_t row = 0; row < rows; ++row) {
      std::copy_n(&values[row * buffer.width], buffer.width,
                  reinterpret_cast<float*>(pinned.get()) + row * buffer.stride);
    }
    driver_.upload(buffer.values, pinned.get(), bytes);
    driver_.wait_for_all();
  }

  std::vector<float> read_buffer(BufferId id, int rows) override {
    const Activations& buffer = memory_.program.buffers[id];
    const size_t bytes = sizeof(float) * rows * buffer.stride;
    if (rows == 0) return {};
    const Owned<std::byte> pinned = driver_.allocate_pinned(bytes);
    driver_.download(pinned.get(), buffer.values, bytes);
    driver_.wait_for_all();
    std::vector<float> values;
    for (int row = 0; row < rows; ++row) {
      const float* start =
          reinterpret_cast<const float*>(pinned.get()) + static_cast<size_t>(row) * buffer.stride;
      values.insert(values.end(), start, start + buffer.width);
    }
    return values;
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
    const int pool = kind == PagePoolKind::kMain ? kMainPool : kExactPool;
    size_t offset = 0;
    for (const CachedHeads& cache : memory_.program.caches) {
      const size_t bytes = gpu::page_bytes(cache, pool);
      if (bytes > 0) visit(cache.pools[pool].pages + page * bytes, offset, bytes);
      offset += bytes;
    }
  }

  std::byte* page_staging(PagePoolKind pool, size_t bytes) {
    RUDDLE_INVARIANT(bytes == page_bytes(pool));
    if (!page_staging_) {
      page_staging_ = driver_.allocate_pinned(
          std::max(page_bytes(PagePoolKind::kMain), page_bytes(PagePoolKind::kExact)));
    }
    return page_staging_.get();
  }

  int first_result(uint64_t step) const { return static_cast<int>(step % kStepsInFlight) * limits_.outputs; }

  WrittenStep upload_inputs(const Step& step) {
    RUDDLE_INVARIANT(submitted_ - collected_ < kStepsInFlight);
    RUDDLE_INVARIANT(std::ssize(step.tokens) <= limits_.rows && std::ssize(step.outputs) <= limits_.outputs &&
                     std::ssize(step.sequences) <= limits_.sequences);
    const Flight& flight = flights_[submitted_ % kStepsInFlight];
    WrittenStep written =
        write_step_inputs(step, inputs_, gpu_.family().wave_size,
                          first_result(submitted_ + kStepsInFlight - 1), flight.inputs.get());
    driver_.upload(memory_.program.step_inputs, flight.inputs.get(), written.bytes);
    return written;
  }

  // A shape is recorded when it comes a second time, so that one-off steps don't pay for it.
  void run_forward(const StepShape& shape) {
    Graph* graph = nullptr;
    if (record_steps_ && shape.rows <= kMostRecordedRows && !memory_.program.ops.empty()) {
      if (recordings_.size() == kMostRecordings && !recordings_.contains(shape)) forget_recordings();
      const auto [entry, first_time] = recordings_.try_emplace(shape);
      if (!first_time && !entry->second) entry->second = try_to_record(shape);
      graph = entry->second.get();
    }
    if (graph != nullptr) {
      driver_.replay(graph);
    } else {
      pass_.launch(shape);
    }
  }

  Owned<Graph> try_to_record(const StepShape& shape) {
    try {
      return driver_.record([&] { pass_.launch(shape); });
    } catch (const Error& error) {
      log_warning("steps can't be recorded, so decoding will be slower: {}", error.what());
      record_steps_ = false;
      return nullptr;
    }
  }

  void forget_recordings() {
    driver_.wait_for_all();  // One of them may be running.
    recordings_.clear();
  }

  void queue_results(const Step& step, const WrittenStep& written, Flight& flight) {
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
      pass_.launch_sampling(written, first_result(submitted_));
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
  StepLimits limits_;
  StepInputLayout inputs_;
  MemoryMap::Allocated memory_;
  ForwardPass pass_;
  bool record_steps_;
  bool started_early_ = false;
  std::map<StepShape, Owned<Graph>> recordings_;
  std::array<Flight, kStepsInFlight> flights_;
  Owned<std::byte> page_staging_;  // Only once a page has been copied.
  uint64_t submitted_ = 0;
  uint64_t collected_ = 0;
};

}  // namespace

std::unique_ptr<Backend> load_on_gpu(Gpu& gpu, const Program& program, const StepLimits& limits,
                                     Operands operands, bool record_steps) {
  return std::make_unique<GpuBackend>(gpu, program, limits, operands, record_steps);
}

}  // namespace ruddle::gpu
