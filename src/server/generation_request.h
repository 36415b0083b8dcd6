// The one request type. Each API reads its own fields into it, and the shared ones with the functions here.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/request.h"
#include "server/field.h"
#include "server/output_format.h"
#include "server/served_model.h"

namespace ruddle::server {

inline constexpr int kMaxChoices = 128;  // For each prompt.
inline constexpr int kMaxTopLogprobs = 20;

struct GenerationRequest {
  std::vector<std::vector<Token>> prompts;
  std::string prompt_field = "prompt";  // Named if a prompt is refused.
  int choices = 1;                      // For each prompt. Each has a seed of its own.
  Request each;                         // Copied for each choice, which then gets its prompt.
  std::function<void(int index, Request& choice)> adjust_choice;  // If set, it sees each copy.
  std::optional<OutputFormat> format;  // Enforced as it stands, unless `each` has a grammar already.
  bool stream = false;
  bool include_usage = false;  // A stream ends with a chunk that has the usage.
};

// Reads what OpenAI's routes and llama-server's share: the token limit, n, stop, seed, sampling, logit_bias,
// grammar, json_schema, response_format, stream and stream_options. It leaves the prompt, `model` and the
// logprobs, whose fields differ by route. `end_tokens` end a reply, and `ignore_eos` bans them.
GenerationRequest read_generation_fields(const Field& body, const ServedModel& model,
                                         std::vector<Token> end_tokens);

// One string, or an array of them.
std::vector<std::string> read_stop_strings(const Field& field);

struct PromptTooLong : ApiError {
  PromptTooLong(const std::string& field, size_t given, int most, int context, bool counted = true);

  size_t tokens;
  bool is_exact;  // If not, there are at least so many.
  int room;       // The context, less a token for the reply.
};

// Gives a PromptTooLong for a huge text that can't fit, without the time that tokenizing it would take.
std::vector<Token> encode_prompt(const MarkedText& text, const std::string& field, const ServedModel& model);

// Gives a 400 for too many choices, or a PromptTooLong.
void check_size(const GenerationRequest& request, const ServedModel& model);

// A token id within the model's vocabulary.
Token read_token(const Field& field, const ServedModel& model);

}  // namespace ruddle::server
