// Follows JSON schemas for tests/python and bench/grammar_masks.py. Usage: follow_grammar [VOCABULARY.gguf]
//
// Each line of the input has `schema` (as text), and may have `lenient`, `walks` and `texts`. The
// answer is a line of JSON with `error`, or with `skipped`, `walks` (random complete outputs, in
// hexadecimal), `accepted` (for each text) and the times.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ctime>
#include <iostream>
#include <random>

#include "formats/gguf.h"
#include "formats/json_value.h"
#include "text/grammar/grammar.h"
#include "unit/text/grammar_vocabulary.h"

namespace ruddle {
namespace {

// Processor time, which a busy machine leaves alone.
double microseconds_since(std::clock_t start) {
  return 1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

std::string in_hexadecimal(std::string_view bytes) {
  std::string text = "\"";
  for (const uint8_t byte : bytes) text += fmt::format("{:02x}", byte);
  return text + '"';
}

class Follower {
 public:
  explicit Follower(Tokenizer tokenizer)
      : tokenizer_(std::move(tokenizer)), compiler_(tokenizer_), end_(*tokenizer_.vocabulary().eos) {
    for (const std::string_view closer : {"\"", "]", "}", ","}) closers_.push_back(tokens_of(closer).at(0));
    closers_.push_back(end_);
  }

  std::string answer(const JsonValue& request) {
    const auto start = std::clock();
    GrammarBuilder builder;
    const SchemaMode mode = request["lenient"].boolean(false) ? SchemaMode::kLenient : SchemaMode::kStrict;
    const GrammarMatcher matcher(compiler_.compile(builder, builder.json(request["schema"].string(), mode)),
                                 {end_});
    const double compile_time = microseconds_since(start);

    std::vector<std::string> skipped, walks;
    std::vector<bool> accepted;
    std::vector<double> times;
    for (const std::string& line : builder.skipped_keywords()) skipped.push_back(in_hexadecimal(line));
    random_.seed(1);
    for (int64_t left = request["walks"].integer(0); left > 0; --left) {
      if (const std::optional<std::string> text = walk(matcher)) walks.push_back(in_hexadecimal(*text));
    }
    for (const JsonValue& text : request["texts"].items())
      accepted.push_back(follow(matcher, text.string(), times));
    return fmt::format(
        R"({{"skipped": [{}], "walks": [{}], "accepted": [{}], "compile_us": {}, "token_us": [{}]}})",
        fmt::join(skipped, ","), fmt::join(walks, ","),
        fmt::join(std::vector<int>(accepted.begin(), accepted.end()), ","), compile_time,
        fmt::join(times, ","));
  }

 private:
  std::vector<TokenId> tokens_of(std::string_view text) const {
    return tokenizer_.encode(text, {.add_bos = false, .parse_control = false});
  }

  // As the engine does it: a mask, then the token.
  bool follow(GrammarMatcher matcher, std::string_view text, std::vector<double>& times) const {
    std::vector<TokenId> tokens = tokens_of(text);
    tokens.push_back(end_);
    for (const TokenId token : tokens) {
      const auto start = std::clock();
      const std::vector<uint32_t> mask = matcher.token_mask();
      const bool accepted = matcher.accept(token);
      times.push_back(microseconds_since(start));
      if (accepted != ((mask.at(token / 32) >> token % 32 & 1) != 0))
        fail("the mask and accept() differ on token {}", token);
      if (!accepted) return false;
    }
    return true;
  }

  // Nothing if it takes too long to end.
  std::optional<std::string> walk(GrammarMatcher matcher) {
    constexpr int kMostTokens = 400;
    std::string text;
    for (int count = 0; count < kMostTokens; ++count) {
      const std::vector<uint32_t> mask = matcher.token_mask();
      const auto is_allowed = [&](TokenId token) { return (mask.at(token / 32) >> token % 32 & 1) != 0; };
      TokenId token = closers_[random_() % closers_.size()];
      if (random_() % 4 == 0 || !is_allowed(token)) {
        const std::vector<TokenId> allowed = tokens_in(mask, tokenizer_.vocabulary().size());
        token = allowed[random_() % allowed.size()];
      }
      if (!matcher.accept(token)) fail("token {} is in the mask, but not accepted", token);
      if (token == end_) return text;
      text += tokenizer_.bytes(token);
    }
    return std::nullopt;
  }

  Tokenizer tokenizer_;
  GrammarCompiler compiler_;
  TokenId end_;
  std::vector<TokenId> closers_;
  std::mt19937 random_;
};

}  // namespace
}  // namespace ruddle

int main(int count, char** arguments) try {
  using namespace ruddle;
  Follower follower(count > 1 ? Tokenizer(read_vocabulary(Gguf(arguments[1]).metadata()))
                              : grammar_tokenizer());
  for (std::string line; std::getline(std::cin, line); std::fflush(stdout)) {
    try {
      std::puts(follower.answer(JsonValue::parse(line, "the request")).c_str());
    } catch (const Error& error) {
      fmt::print("{{\"error\": {}}}\n", in_hexadecimal(error.what()));
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
