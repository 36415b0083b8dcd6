#include "server/completion_logprobs.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "server/generation.h"
#include "text/unicode.h"

namespace ruddle::server {
namespace {

size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// Part of a character is written as OpenAI does, which keeps such tokens apart as keys.
std::string name_of(Token token, const Tokenizer& tokenizer) {
  std::string bytes = token_bytes(token, tokenizer);
  if (valid_utf8_prefix(bytes) == bytes.size()) return bytes;
  std::string name = "bytes:";
  for (const unsigned char byte : bytes) name += fmt::format("\\x{:02x}", byte);
  return name;
}

Event::Logprobs score(std::span<const float> logits, Token token, size_t alternatives) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - largest);
  const float total = largest + static_cast<float>(std::log(sum));

  Event::Logprobs result{.logprob = logits[token] - total};
  std::vector<Event::Alternative>& top = result.top;
  for (Token other = 0; alternatives > 0 && other < std::ssize(logits); ++other) {
    const float logprob = logits[other] - total;
    if (top.size() == alternatives && logprob <= top.back().logprob) continue;
    top.insert(std::ranges::upper_bound(top, logprob, std::greater(), &Event::Alternative::logprob),
               {other, logprob});
    if (top.size() > alternatives) top.pop_back();
  }
  return result;
}

}  // namespace

CompletionLogprobs::CompletionLogprobs(const Tokenizer& tokenizer, const Prompt& prompt)
    : tokenizer_(&tokenizer),
      prompt_(&prompt),
      detokenizer_(tokenizer),
      offset_(count_characters(prompt.text)) {}

void CompletionLogprobs::score_prompt(Request& request) {
  scores_ = std::make_shared<std::vector<Event::Logprobs>>();
  const size_t vocabulary_size = tokenizer_->vocabulary().size();
  request.scoring = {0, [scores = scores_, tokens = request.prompt, alternatives = *request.top_logprobs,
                         vocabulary_size](size_t position, std::span<const float> logits) {
                       if (position != scores->size() || position + 1 == tokens.size()) return;
                       scores->push_back(score(logits.first(std::min(logits.size(), vocabulary_size)),
                                               tokens[position + 1], alternatives));
                     }};
}

void CompletionLogprobs::add_prompt() {
  RUDDLE_INVARIANT(scores_->size() + 1 == prompt_->tokens.size());
  const size_t end_of_prompt = std::exchange(offset_, 0);
  detokenizer_ = Detokenizer(*tokenizer_, {.show_control = true, .starts_text = true});
  for (size_t i = prompt_->added_tokens; i < prompt_->tokens.size(); ++i)
    add(prompt_->tokens[i], i == 0 ? std::nullopt : std::optional((*scores_)[i - 1]));
  detokenizer_ = Detokenizer(*tokenizer_);
  offset_ = end_of_prompt;
}

void CompletionLogprobs::add(Token token, std::optional<Event::Logprobs> logprobs) {
  entries_.push_back({token, offset_, std::move(logprobs)});
  offset_ += count_characters(detokenizer_.push(token));
}

Json CompletionLogprobs::take() {
  Json::array_t tokens;
  Json::array_t logprobs;
  Json::array_t tops;
  Json::array_t offsets;
  for (const Entry& entry : std::exchange(entries_, {})) {
    const std::string name = name_of(entry.token, *tokenizer_);
    tokens.emplace_back(name);
    offsets.emplace_back(entry.offset);
    Json& logprob = logprobs.emplace_back();
    Json& top = tops.emplace_back();
    if (!entry.logprobs) continue;
    logprob = finite_logprob(entry.logprobs->logprob);
    for (const Event::Alternative& other : entry.logprobs->top)
      top.emplace(name_of(other.token, *tokenizer_), finite_logprob(other.logprob));
    top[name] = logprob;
  }
  return {{"tokens", std::move(tokens)},
          {"token_logprobs", std::move(logprobs)},
          {"top_logprobs", std::move(tops)},
          {"text_offset", std::move(offsets)}};
}

}  // namespace ruddle::server
