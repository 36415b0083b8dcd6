#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/reply.h"
#include "engine/request.h"
#include "placement/plan.h"

namespace ruddle {

class Scheduler;
class Sequence;
class Tokenizer;

// A loaded model. One thread of its own drives the device, and sleeps when there is no work.
class Engine {
 public:
  // Returns once the model is loaded. The program, device and tokenizer must outlive the engine. Without a
  // tokenizer, replies have tokens but no text.
  Engine(const Program& program, Device& device, Plan plan, const Tokenizer* tokenizer);
  // Requests that are still running fail.
  ~Engine();

  // From any thread. Fails at once if the request is invalid or the device has failed.
  Reply submit(Request request);

  const Plan& plan() const { return plan_; }

 private:
  void check(const Request& request) const;
  void run(const std::function<std::unique_ptr<Backend>()>& load);
  bool wait_for_work(Scheduler& scheduler);
  void advance(Scheduler& scheduler, Backend& backend) const;
  void shut_down(Scheduler& scheduler, const std::exception_ptr& error);

  const Plan plan_;
  const Tokenizer* const tokenizer_;
  const int vocabulary_size_;
  const int steps_in_flight_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Sequence>> submitted_;
  bool loaded_ = false;
  bool closing_ = false;
  std::exception_ptr failure_;  // Set once the thread has stopped working.
  std::thread thread_;
};

}  // namespace ruddle
