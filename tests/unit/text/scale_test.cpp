// Long words, long replies and many tools. Nothing is timed: quadratic work would take these past any test's
// patience.
#include <rapidcheck.h>

#include <array>
#include <functional>
#include <nlohmann/json.hpp>

#include "text/chat/chat.h"
#include "text/grammar/grammar.h"
#include "text/piece_merger.h"
#include "text/reply/reply_grammar.h"
#include "text/reply/reply_parser.h"
#include "unit/text/small_vocabularies.h"

namespace ruddle {
namespace {

using Pieces = std::vector<std::string>;
using Cost = std::function<std::optional<float>(std::string_view pair, size_t left_size)>;

std::string joined(const Pieces& pieces) {
  std::string text;
  for (const std::string& piece : pieces) text += piece;
  return text;
}

Pieces merged(std::string_view word, const Cost& cost, PieceMerger merger) {
  Pieces pieces;
  merger.merge(word, cost, [&](std::string_view piece) { pieces.emplace_back(piece); });
  return pieces;
}

// The definition: join the cheapest pair, the leftmost of equals, until there is none.
Pieces merged_plainly(Pieces pieces, const Cost& cost) {
  while (true) {
    std::optional<std::pair<float, size_t>> best;
    for (size_t i = 0; i + 1 < pieces.size(); ++i) {
      const std::optional<float> price = cost(pieces[i] + pieces[i + 1], pieces[i].size());
      if (price && (!best || *price < best->first)) best = {*price, i};
    }
    if (!best) return pieces;
    pieces[best->second] += pieces[best->second + 1];
    pieces.erase(pieces.begin() + static_cast<ptrdiff_t>(best->second) + 1);
  }
}

TEST(PieceMerger, GivesTheSamePiecesWhateverTheStretches) {
  EXPECT_TRUE(rc::check([](size_t seed) {
    const auto letters =
        *rc::gen::container<Pieces>(rc::gen::elementOf(Pieces{"a", "a", "b", "\u4E2D", "\xFF"}));
    // Any costs at all, with ties, and with joins that are cheaper than those that lead to them.
    const Cost cost = [&](std::string_view pair, size_t left_size) -> std::optional<float> {
      const size_t hash = std::hash<std::string>()(fmt::format("{} {} {}", seed, pair, left_size));
      return hash % 4 == 0 ? std::nullopt : std::optional(static_cast<float>(hash / 4 % 8));
    };
    const Pieces expected = merged_plainly(letters, cost);
    for (const uint32_t stretch : {1, 3, 16, 40})
      RC_ASSERT(merged(joined(letters), cost, PieceMerger(stretch)) == expected);
  }));
}

TEST(PieceMerger, PricesAFewPairsForEachByteEvenIfTheEndDecidesTheStart) {
  const std::string word(200'001, 'a');
  for (const float direction : {1.0F, -1.0F}) {
    size_t priced = 0;
    // Falling costs pair the letters off from the right, so each stretch undoes all before it.
    const Cost cost = [&](std::string_view pair, size_t) -> std::optional<float> {
      ++priced;
      if (pair.size() > 2) return std::nullopt;
      return direction * static_cast<float>(pair.data() - word.data());
    };
    const Pieces pieces = merged(word, cost, PieceMerger(255));
    EXPECT_EQ(pieces.size(), 100'001);
    EXPECT_EQ(direction > 0 ? pieces.back() : pieces.front(), "a");
    EXPECT_LT(priced, (direction > 0 ? 3 : 12) * word.size());
  }
}

TEST(Tokenizer, NeverHasFewerTokensThanItsBoundSays) {
  constexpr TokenKind kNormal = TokenKind::kNormal;
  const std::vector<AddedToken> added = {{"<s>"},
                                         {"</s>"},
                                         {"aa", kNormal},
                                         {"aaaa", kNormal},
                                         {"\u0120\u0120", kNormal},
                                         {"\u2581\u2581", kNormal},
                                         {"<think>", TokenKind::kUserDefined}};
  const Metadata bytes = byte_pair_metadata("qwen2", added, {"a a", "aa aa", "\u0120 \u0120"});
  std::vector vocabularies(2, read_vocabulary(bytes));
  vocabularies[1].kinds['b'] = TokenKind::kUnused;  // So it is dropped.
  vocabularies.insert(vocabularies.end(), 3, read_vocabulary(sentence_piece_metadata(added)));
  vocabularies[3].strip_left = vocabularies[3].strip_right = {256};
  vocabularies[4].tokens['b'] = "?";  // So a run of them is one unknown token.
  for (const Vocabulary& vocabulary : vocabularies) {
    const Tokenizer tokenizer(vocabulary);
    EXPECT_TRUE(rc::check([&](bool from_user) {
      const Pieces parts = {"aaaa", "bbbb", "    ", "<s>", "<think>", "\u2581", "e\u0301", "\u0338", "\xFF"};
      const Pieces chosen = {*rc::gen::elementOf(parts), *rc::gen::elementOf(parts)};
      const MarkedText text(joined(*rc::gen::container<Pieces>(rc::gen::elementOf(chosen))), from_user);
      RC_ASSERT(tokenizer.fewest_tokens(text) <= tokenizer.encode(text, {.add_bos = false}).size());
    }));
  }
  EXPECT_EQ(Tokenizer(vocabularies[0]).fewest_tokens(MarkedText(std::string(4000, 'a') + "<s>77")), 1003);
}

ChatMessage read_bytewise(const ReplyOptions& options, std::string_view reply) {
  ReplyParser parser(options);
  ChatMessage message;
  const auto add = [&](const ReplyParts& parts) {
    for (const ReplyPart& part : parts) message.add(part);
  };
  for (const char& byte : reply) add(parser.push({&byte, 1}));
  add(parser.finish(ReplyEnd::kFinished));
  return message;
}

TEST(ReplyParser, WaitsForTheNameAfterHalfAMegabyteOfArguments) {
  const std::array tools = {Tool("write", "", nullptr)};
  const std::string arguments = fmt::format(R"({{"text": "{}"}})", std::string(500'000, 'a'));
  const ChatMessage message =
      read_bytewise({.calls = {CallFormat::kHermes, tools}},
                    fmt::format(R"(<tool_call>{{"arguments": {}, "name": "write"}}</tool_call>)", arguments));
  ASSERT_EQ(message.calls.size(), 1);
  EXPECT_TRUE(message.calls[0].arguments == arguments);
  EXPECT_EQ(message.content, "");
}

TEST(ReplyParser, WaitsForAMarkerAfterEndlessWhiteSpace) {
  const std::string blank(150'000, '\n');
  EXPECT_EQ(read_bytewise({}, blank + "<think>Hm</think>Yes").reasoning, "Hm");
  EXPECT_EQ(
      read_bytewise({.calls = {CallFormat::kHarmony}}, blank + "<|channel|>final<|message|>Yes").content,
      "Yes");
}

// As large as the tools of an MCP server, and no two alike.
Tool tool_number(int number, bool strict) {
  auto schema = nlohmann::ordered_json::parse(R"({"type": "object", "required": ["count"], "properties": {
      "count": {"type": "integer", "minimum": 1}, "since": {"type": "string", "format": "date-time"}}})");
  schema["properties"]["count"]["maximum"] = 100 + number;
  for (const std::string_view type : {"string", "boolean"}) {
    for (const std::string_view name : {"filter", "include"})
      schema["properties"][fmt::format("{}_{}_{}", name, type, number)] = {
          {"type", type}, {"description", std::string(200, 'x')}};
  }
  return {fmt::format("mcp__server__tool_{}", number), "", schema, strict};
}

TEST(ReplyGrammar, EnforcesTheSchemaOfTheLastOfFiveHundredTools) {
  const Tokenizer tokenizer(read_vocabulary(byte_pair_metadata("gpt-2", {{"<s>"}, {"</s>"}})));
  const GrammarCompiler compiler(tokenizer);
  for (const bool strict : {true, false}) {
    std::vector<Tool> tools;
    tools.reserve(500);
    for (int number = 0; number < 500; ++number) tools.push_back(tool_number(number, strict));
    for (const auto& [format, arguments] : std::initializer_list<std::pair<CallFormat, std::string_view>>{
             {CallFormat::kHermes, R"({{"count": {}}})"},
             {CallFormat::kQwenXml, "<parameter=count>\n{}\n</parameter>\n"},
             {CallFormat::kGemma4, "{{count:{}}}"}}) {
      SCOPED_TRACE(fmt::format("{}, strict: {}", syntax_of(format).name, strict));
      GrammarBuilder builder;
      ReplyGrammar reply(builder, tokenizer, format);
      for (const Tool& tool : tools) reply.allow(tool);
      EXPECT_EQ(builder.skipped_keywords().size(), 0);
      const auto grammar = compiler.compile(builder, reply.calls(/*parallel=*/true));
      for (const int count : {599, 600}) {
        const std::string call =
            write_call(format, tools.back().name, fmt::format(fmt::runtime(arguments), count));
        GrammarMatcher matcher(grammar, {});
        const auto accepts = [&](TokenId token) { return matcher.accept(token); };
        EXPECT_EQ(std::ranges::all_of(tokenizer.encode(call), accepts) && matcher.may_end(), count == 599);
        EXPECT_EQ(read_bytewise({.calls = {format, tools}}, call).calls.at(0).name, tools.back().name);
      }
    }
  }
}

}  // namespace
}  // namespace ruddle
