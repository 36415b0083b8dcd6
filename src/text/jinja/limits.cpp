#include "text/jinja/limits.h"

#include "base/error.h"

namespace ruddle::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

}  // namespace

void check_text_size(size_t bytes) {
  if (bytes > kMaxTextBytes) fail("a text grows past the limit of {} MiB", kMaxTextBytes >> 20);
}

Budget::Budget() {
  RUDDLE_INVARIANT(current_budget == nullptr);
  current_budget = this;
}

Budget::~Budget() { current_budget = nullptr; }

void Budget::spend(size_t steps) {
  if (current_budget == nullptr) return;
  current_budget->steps_ += steps;
  if (current_budget->steps_ > kMaxSteps) fail("rendering runs past the limit of {} steps", kMaxSteps);
}

Budget::Reservation::Reservation(size_t bytes) : budget_(current_budget), bytes_(bytes) {
  if (budget_ == nullptr) return;
  spend_on_bytes(bytes);
  if (budget_->memory_bytes_ + bytes > kMaxMemoryBytes) {
    fail("rendering needs more than the limit of {} MiB of memory", kMaxMemoryBytes >> 20);
  }
  budget_->memory_bytes_ += bytes;
}

Budget::Reservation::~Reservation() {
  if (budget_ != nullptr) budget_->memory_bytes_ -= bytes_;
}

}  // namespace ruddle::jinja
