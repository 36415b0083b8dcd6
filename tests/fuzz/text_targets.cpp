#include <nlohmann/json.hpp>
#include <random>

#include "fuzz/targets.h"
#include "text/grammar/grammar.h"
#include "text/jinja/template.h"
#include "text/reply/reply_parser.h"
#include "unit/text/grammar_vocabulary.h"

namespace ruddle::fuzz {
namespace {

using Json = nlohmann::ordered_json;

bool is_utf8(std::string_view text) { return valid_utf8_prefix(text) == text.size(); }

// Takes a choice among `count` off the front, where the letter a is the first.
size_t take_choice(std::string_view& input, size_t count) {
  if (input.empty()) fail("the input is too short");
  const size_t choice = static_cast<uint8_t>(input.front() - 'a') % count;
  input.remove_prefix(1);
  return choice;
}

std::vector<Tokenizer> tokenizers_without_loss() {
  const std::vector<AddedToken> added = {{"<s>"},
                                         {"</s>"},
                                         {"<think>", TokenKind::kUserDefined},
                                         {"ab", TokenKind::kNormal},
                                         {"abab", TokenKind::kNormal}};
  std::vector<Tokenizer> all;
  for (const char* splitter : {"gpt-2", "smollm", "llama-bpe", "qwen2", "qwen35", "tekken", "gpt-4o",
                               "deepseek-coder", "deepseek-llm", "deepseek-v3", "falcon", "bloom"}) {
    Vocabulary vocabulary = read_vocabulary(byte_pair_metadata(splitter, added, {"a b", "ab ab"}));
    vocabulary.nfc = false;
    all.emplace_back(std::move(vocabulary));
  }
  Vocabulary pieces = read_vocabulary(sentence_piece_metadata(added));
  pieces.space_prefix = SpacePrefix::kNever;
  all.emplace_back(std::move(pieces));
  return all;
}

Tokenizer word_piece_tokenizer() {
  const std::vector<AddedToken> tokens = {{"[UNK]", TokenKind::kUnknown},
                                          {"\u2581a", TokenKind::kNormal},
                                          {"\u2581ab", TokenKind::kNormal},
                                          {"b", TokenKind::kNormal},
                                          {"[SEP]"}};
  Vocabulary vocabulary = {.model = TokenizerModel::kWordPiece, .lowercase = true, .strip_accents = true};
  for (const AddedToken& token : tokens) {
    vocabulary.tokens.push_back(token.spelling);
    vocabulary.kinds.push_back(token.kind);
  }
  vocabulary.unknown = 0;
  return Tokenizer(std::move(vocabulary));
}

ReplyParts parse_reply(const ReplyOptions& options, std::string_view text, bool by_characters, ReplyEnd end) {
  ReplyParser parser(options);
  ReplyParts joined;
  const auto add = [&](const ReplyParts& parts) {
    for (const ReplyPart& part : parts) {
      RUDDLE_INVARIANT(is_utf8(part.text));
      append_part(joined, part.kind, part.text);
    }
  };
  while (!text.empty()) {
    const size_t size = by_characters ? read_utf8(text, 0).size : text.size();
    add(parser.push(text.substr(0, size)));
    text.remove_prefix(size);
  }
  add(parser.finish(end));
  return joined;
}

}  // namespace

// A letter for the tokenizer, then the text.
void tokenizer(std::string_view input) {
  static const std::vector<Tokenizer> kLossless = tokenizers_without_loss();
  static const Tokenizer kWordPieces = word_piece_tokenizer();
  const Tokenizer& chosen = kLossless[take_choice(input, kLossless.size())];
  const std::vector<TokenId> tokens = chosen.encode(input, {.add_bos = false});
  std::string bytes;
  for (const TokenId token : tokens) bytes += chosen.bytes(token, true);
  // SentencePiece takes its own mark for a space.
  RUDDLE_INVARIANT(bytes == input || input.find("\u2581") != std::string_view::npos);
  RUDDLE_INVARIANT(chosen.fewest_tokens(MarkedText(std::string(input))) <= tokens.size());
  RUDDLE_INVARIANT(is_utf8(chosen.decode(tokens)));
  RUDDLE_INVARIANT(is_utf8(kWordPieces.decode(kWordPieces.encode(input))));
  RUDDLE_INVARIANT(is_utf8(normalize_nfc(input)) == is_utf8(input));
}

void jinja(std::string_view input) {
  static const Json kChat = Json::parse(R"({"bos_token": "<s>", "add_generation_prompt": true,
      "messages": [{"role": "system", "content": " Be brief.\n"}, {"role": "user", "content": "Caf\u00e9?"},
        {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": {"n": 1.5}}}]}],
      "tools": [{"type": "function", "function": {"name": "f", "parameters": {"required": ["n"]}}}]})");
  jinja::Variables variables;
  for (const auto& [name, value] : kChat.items()) variables[name] = jinja::from_json(value);
  jinja::Template(input, "input").render(variables);
}

// The letter a and GBNF, or b and a strict schema, or c and a lenient one.
void grammar(std::string_view input) {
  static const Tokenizer kTokenizer = grammar_tokenizer();
  const GrammarCompiler compiler(kTokenizer);
  const size_t kind = take_choice(input, 3);
  const SchemaMode mode = kind == 1 ? SchemaMode::kStrict : SchemaMode::kLenient;
  GrammarMatcher matcher(kind == 0 ? compiler.from_gbnf(input) : compiler.from_json_schema(input, mode),
                         {kEndToken});
  std::minstd_rand draws(input.size());
  for (int step = 0; step < 24; ++step) {
    const std::vector<TokenId> allowed = tokens_in(matcher.token_mask(), kTokenizer.vocabulary().size());
    const TokenId token = allowed[draws() % allowed.size()];
    if (token == kEndToken) {
      RUDDLE_INVARIANT(matcher.may_end());
      return;
    }
    RUDDLE_INVARIANT(matcher.accept(token));
  }
}

// A letter for the format, one for the options, then the text.
void reply(std::string_view input) {
  static const std::vector<Tool> kTools = {{"write", "", Json::parse(R"({"type": "object", "properties": {
          "text": {"type": "string"}, "size": {"type": "integer"}, "tags": {"type": ["array", "null"]}}})")},
                                           {"now", "", nullptr}};
  const auto format = static_cast<CallFormat>(take_choice(input, static_cast<int>(CallFormat::kHarmony) + 1));
  const size_t bits = take_choice(input, 8);
  if (!is_utf8(input)) fail("a detokenizer gives only UTF-8");
  ReplyOptions options = {.starts_in_reasoning = (bits & 1) != 0, .calls = {format, kTools, (bits & 2) == 0}};
  if (format == CallFormat::kHarmony) options.reasoning = harmony::kReasoning;
  const ReplyEnd end = (bits & 4) != 0 ? ReplyEnd::kCutOff : ReplyEnd::kFinished;
  RUDDLE_INVARIANT(parse_reply(options, input, false, end) == parse_reply(options, input, true, end));
}

}  // namespace ruddle::fuzz
