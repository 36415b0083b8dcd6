// Runs a GenerationRequest on its model.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/exchange.h"
#include "server/generation_request.h"

namespace ruddle::server {

// Dropping it cancels whatever is still running. The model and the exchange must outlive it.
class Generation {
 public:
  // Queues every choice, or throws a 400 or 503. So open a stream after this, and before run().
  Generation(ServedModel& model, GenerationRequest request, Exchange& exchange);
  ~Generation();

  int size() const;  // Choice c of prompt p has the index p * choices + c.
  // Hands over each event as it comes, until every choice has had its outcome. Throws ClientGone, or a 500 if
  // the engine fails.
  void run(const std::function<void(int index, const Event&)>& on_event);

  // Each is for when the last outcome has come. A prompt counts once, however many choices it has.
  Outcome total() const;
  Json usage() const;    // OpenAI's.
  Json timings() const;  // llama-server's.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

Json timings_of(const Outcome& outcome, int choices = 1);
// "stop" or "length".
std::string_view finish_reason_of(const Outcome& outcome);
// JSON has no infinity, so OpenAI's floor stands in for it.
inline float finite_logprob(float logprob) { return logprob > -9999 ? logprob : -9999; }
// With control tokens spelled out, and nothing for the padding that some models have past their vocabulary.
std::string token_bytes(Token token, const Tokenizer& tokenizer);
// {"token", "logprob", "bytes", "top_logprobs": [...]} for an event that has logprobs, as chat replies list
// them.
Json token_logprobs_of(const Event& event, const Tokenizer& tokenizer, bool with_ids = false);

// The prefix and 24 random letters and digits.
std::string random_id(std::string_view prefix);
// {"id", "object", "created", "model", "system_fingerprint"}, which each chunk of a stream repeats.
Json reply_head(std::string_view id_prefix, std::string_view object, const ServedModel& model);

}  // namespace ruddle::server
