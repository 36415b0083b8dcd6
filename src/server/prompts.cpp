#include "server/prompts.h"

#include <algorithm>
#include <array>

#include "server/generation_request.h"

namespace ruddle::server {
namespace {

using Names = std::initializer_list<std::string_view>;

Prompt read_prompt(const Field& field, const ServedModel& model) {
  const Tokenizer& tokenizer = model.tokenizer;
  const Vocabulary& vocabulary = tokenizer.vocabulary();
  Prompt prompt;
  if (field.is_string()) {
    prompt.tokens = encode_prompt(MarkedText(field.string()), "prompt", model);
  } else if (field) {
    prompt.tokens = read_mixed_tokens(field, model, {});
  }
  if (prompt.tokens.empty()) {
    const std::optional<Token> separator = vocabulary.bos ? vocabulary.bos : vocabulary.eos;
    if (!separator) field.reject("it is empty, and the model has no token that starts a document");
    return {.tokens = {*separator}, .added_tokens = 1};
  }
  prompt.text = field.is_string()
                    ? field.string()
                    : tokenizer.decode(prompt.tokens, {.show_control = true, .starts_text = true});
  const Token first = prompt.tokens.front();
  if (first == vocabulary.bos && !prompt.text.starts_with(vocabulary.tokens[first])) prompt.added_tokens = 1;
  return prompt;
}

// The tokens before the prefix, the suffix and the middle.
using FillMarkers = std::array<Token, 3>;

std::optional<FillMarkers> find_fill_markers(const Metadata& metadata, const Tokenizer& tokenizer) {
  const auto find = [&](Names keys, Names spellings) -> std::optional<Token> {
    for (const std::string_view key : keys) {
      const auto token = metadata.integer(fmt::format("tokenizer.ggml.{}_token_id", key));
      if (token && *token >= 0 && *token < tokenizer.vocabulary().size()) return static_cast<Token>(*token);
    }
    for (const std::string_view spelling : spellings) {
      if (const std::optional<Token> token = tokenizer.find(spelling)) return token;
    }
    return std::nullopt;
  };
  const auto prefix =
      find({"fim_pre", "prefix"}, {"<|fim_prefix|>", "<fim_prefix>", "<｜fim▁begin｜>", "▁<PRE>"});
  const auto suffix =
      find({"fim_suf", "suffix"}, {"<|fim_suffix|>", "<fim_suffix>", "<｜fim▁hole｜>", "▁<SUF>"});
  const auto middle =
      find({"fim_mid", "middle"}, {"<|fim_middle|>", "<fim_middle>", "<｜fim▁end｜>", "▁<MID>"});
  if (!prefix || !suffix || !middle) return std::nullopt;
  return FillMarkers{*prefix, *suffix, *middle};
}

}  // namespace

std::vector<Token> read_mixed_tokens(const Field& field, const ServedModel& model, EncodeOptions options) {
  if (field.is_string()) return model.tokenizer.encode(field.string(), options);
  if (!field.is_array()) field.reject("a string or an array of token ids is required");
  std::vector<Token> tokens;
  for (const Field& item : field.items()) {
    const std::vector<Token> part = item.is_string() ? model.tokenizer.encode(item.string(), options)
                                                     : std::vector{read_token(item, model)};
    tokens.insert(tokens.end(), part.begin(), part.end());
    options.add_bos = false;
  }
  return tokens;
}

std::vector<Prompt> read_prompts(const Field& body, const ServedModel& model) {
  const Field field = body["prompt"];
  if (!body.has("prompt")) field.reject("a string or an array of token ids is required");
  if (!field.is_array()) return {read_prompt(field, model)};
  const std::vector<Field> items = field.items();
  if (items.empty()) field.reject("the array is empty");
  if (std::ranges::any_of(items, &Field::is_number)) return {read_prompt(field, model)};
  std::vector<Prompt> prompts;
  prompts.reserve(items.size());
  for (const Field& item : items) prompts.push_back(read_prompt(item, model));
  return prompts;
}

bool FillInMiddle::is_possible(const Metadata& metadata, const Tokenizer& tokenizer) {
  return find_fill_markers(metadata, tokenizer).has_value();
}

FillInMiddle::FillInMiddle(const Field& suffix, const ServedModel& model) {
  const std::optional<FillMarkers> markers =
      find_fill_markers(model.model.gguf().metadata(), model.tokenizer);
  if (!markers) suffix.reject("this model has no tokens for filling in the middle; use a code model");
  const auto [before_prefix, before_suffix, before_middle] = *markers;
  const Vocabulary& vocabulary = model.tokenizer.vocabulary();
  if (vocabulary.add_bos && vocabulary.bos) before_.push_back(*vocabulary.bos);
  before_.push_back(before_prefix);
  after_ = model.tokenizer.encode(suffix.string(), {.add_bos = false, .parse_control = false});
  after_.insert(after_.begin(), before_suffix);
  after_.push_back(before_middle);
  for (const char* spelling :
       {"<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<file_sep>", "<|repo_name|>", "▁<EOT>"}) {
    if (const std::optional<Token> token = model.tokenizer.find(spelling)) end_tokens_.push_back(*token);
  }
}

std::vector<Token> FillInMiddle::wrap(const Prompt& prefix) const {
  std::vector<Token> tokens = before_;
  tokens.insert(tokens.end(), prefix.tokens.begin() + prefix.added_tokens, prefix.tokens.end());
  tokens.insert(tokens.end(), after_.begin(), after_.end());
  return tokens;
}

}  // namespace ruddle::server
