// The logprobs of /v1/completions, which has a shape of its own for them and may want the prompt's too.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/request.h"
#include "server/api_error.h"
#include "server/prompts.h"
#include "text/detokenizer.h"

namespace ruddle::server {

// One choice's tokens, as they come.
class CompletionLogprobs {
 public:
  // The tokenizer and the prompt must outlive it.
  CompletionLogprobs(const Tokenizer& tokenizer, const Prompt& prompt);

  // Has the engine score the request's prompt. Call add_prompt() once its first event has come.
  void score_prompt(Request& request);
  void add_prompt();
  void add(Token token, std::optional<Event::Logprobs> logprobs);

  // {"tokens", "token_logprobs", "top_logprobs", "text_offset"} of what was added since the last call.
  Json take();

 private:
  struct Entry {
    Token token;
    size_t offset;                            // In characters, from the start of the prompt.
    std::optional<Event::Logprobs> logprobs;  // Nothing predicts the very first token.
  };

  const Tokenizer* tokenizer_;
  const Prompt* prompt_;
  // [position], for the token after it. The engine's thread fills it, and may outlast this object.
  std::shared_ptr<std::vector<Event::Logprobs>> scores_;
  Detokenizer detokenizer_;
  size_t offset_;
  std::vector<Entry> entries_;
};

}  // namespace ruddle::server
