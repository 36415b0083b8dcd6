// Runs stretches of a step's ops: from recordings where there are any, and in turns with the CPU where
// experts are hosted.
#pragma once

#include <compare>
#include <map>

#include "backends/gpu/forward_pass.h"
#include "backends/gpu/hosted_experts.h"

namespace ruddle::gpu {

class StepRunner {
 public:
  // `hosted` is null if the Program has no hosted experts. All outlive this.
  StepRunner(Driver& driver, const Program& program, const ForwardPass& pass, HostedExperts* hosted,
             bool record_steps)
      : driver_(driver), program_(program), pass_(pass), hosted_(hosted), record_steps_(record_steps) {}

  void begin(const StepShape& shape);
  // Counts the Program's ops. Returns once all are queued.
  void run(int first, int end);
  void finish();

 private:
  static constexpr int kNone = -1;

  // Launches with no wait for the CPU among them.
  struct Stretch {
    int taken_back = kNone;  // The hosted op whose sums come first.
    int first = 0;
    int end = 0;
    bool hands_over = false;  // The op at `end`, afterwards.
    auto operator<=>(const Stretch&) const = default;
  };
  using Recordings = std::map<Stretch, Owned<Graph>>;

  int end_of_overlap(int hosted_op, int end) const;
  void launch(const Stretch& stretch) const;
  void launch_or_replay(const Stretch& stretch);
  Owned<Graph> try_to_record(const Stretch& stretch);

  Driver& driver_;
  const Program& program_;
  const ForwardPass& pass_;
  HostedExperts* hosted_;
  bool record_steps_;
  StepShape shape_;
  std::map<StepShape, Recordings> recordings_;
  Recordings* current_ = nullptr;  // Null if this step isn't recorded.
  size_t graphs_ = 0;
};

}  // namespace ruddle::gpu
