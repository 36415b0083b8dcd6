#pragma once

#include <deque>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "cache/prefix_cache.h"
#include "engine/metrics.h"
#include "engine/sequence.h"
#include "ops/backend.h"

namespace ruddle {

class PrefixStore;
class Speculator;

// A step's prompt rows times their depth. Attention's work grows with that, and a driver resets a card whose
// launch takes too long. It allows 512 rows up to a depth of 65,536.
inline constexpr int64_t kMostPromptWork = int64_t{1} << 25;
int most_prompt_rows_at(int depth);

// Decides what each step holds. Requests start in order of arrival, with pages for their prompt, and take
// more as they grow. When none is left the latest gives up its pages and waits, so the earliest always
// finishes.
class Scheduler {
 public:
  struct Options {
    StepLimits limits;
    int vocabulary_size = 0;
    // A step that decodes has at most so many prompt rows, which bounds the pause between tokens.
    int prompt_rows_beside_decoding = kUnlimited;
    LocalLayers local_layers;
    bool whole_prompts = false;  // None is cut across steps. The limits must have room for the longest.
  };

  explicit Scheduler(const Options& options);

  // The backend and the store must last as long as steps are asked for.
  void use_checkpoints(Backend& backend, uint64_t bytes) { cache_.use_checkpoints(backend, bytes); }
  void use_store(PrefixStore& store) { store_ = &store; }
  // It must outlast the requests.
  void use_speculator(Speculator& speculator) { speculator_ = &speculator; }
  void add(std::shared_ptr<Sequence> sequence) { waiting_.emplace(arrivals_++, std::move(sequence)); }

  // Empty if nothing can run just now. Call it with at most one step in flight.
  std::optional<Step> next_step();
  // Whether the newest step has outputs under a grammar. If so, it needs add_masks() before it is submitted,
  // when it has become the only one in flight.
  bool needs_masks() const;
  void add_masks(Step& step);
  // Takes the result of the oldest step in flight.
  void finish_step(const StepResult& result);
  // Ends every request with this error.
  void abandon(const std::exception_ptr& error);

  int steps_in_flight() const { return static_cast<int>(in_flight_.size()); }
  bool idle() const { return waiting_.empty() && running_.empty() && in_flight_.empty(); }
  const PrefixCache& cache() const { return cache_; }
  EngineMetrics metrics() const;

 private:
  using Queue = std::map<uint64_t, std::shared_ptr<Sequence>>;  // By order of arrival.
  using Slices = std::vector<std::pair<std::shared_ptr<Sequence>, Sequence::Slice>>;
  struct Flight {
    Slices slices;
    int drafts = 0;
    bool only_decodes = false;
  };

  // A request that found no room, and the things whose change may give it some.
  struct Refusal {
    uint64_t arrival = 0;
    int64_t releases = 0;
    int64_t prompt_tokens = 0;
    int64_t pages_of_steps = 0;

    bool operator==(const Refusal&) const = default;
  };

  void remove_ended(Queue& sequences);
  void release(Sequence& sequence);
  bool grow_running();
  bool speculate();
  void admit();
  bool has_leader(uint64_t arrival, const Sequence& sequence) const;
  bool has_room_to_sample(const Sequence& sequence) const;
  Slices fill(Step& step);

  const Options options_;
  const int most_running_;
  PrefixCache cache_;
  PrefixStore* store_ = nullptr;
  Speculator* speculator_ = nullptr;
  uint64_t arrivals_ = 0;
  Queue waiting_;
  Queue running_;
  std::optional<Refusal> last_refusal_;
  std::deque<Flight> in_flight_;
  EngineMetrics totals_;
};

}  // namespace ruddle
