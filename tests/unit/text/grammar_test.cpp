// GBNF, composed grammars and the masks. JSON schemas are tested against a validator, in tests/python.
#include "text/grammar/grammar.h"

#include <random>
#include <regex>
#include <thread>

#include "unit/text/grammar_vocabulary.h"

namespace ruddle {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;
using Compiled = std::shared_ptr<const Grammar>;

const Tokenizer& tokenizer() {
  static const Tokenizer kTokenizer = grammar_tokenizer();
  return kTokenizer;
}

const GrammarCompiler& compiler() {
  static const GrammarCompiler kCompiler(tokenizer());
  return kCompiler;
}

Compiled gbnf(std::string_view text) { return compiler().from_gbnf(text); }

bool feed(GrammarMatcher& matcher, std::string_view text) {
  return std::ranges::all_of(text, [&](uint8_t byte) { return matcher.accept(byte); });
}

GrammarMatcher after(const Compiled& grammar, std::string_view text) {
  GrammarMatcher matcher(grammar, {kEndToken});
  EXPECT_TRUE(feed(matcher, text)) << text;
  return matcher;
}

bool matches(const Compiled& grammar, std::string_view text) {
  GrammarMatcher matcher(grammar, {kEndToken});
  return feed(matcher, text) && matcher.may_end();
}

std::vector<TokenId> allowed(GrammarMatcher matcher) {
  return tokens_in(matcher.token_mask(), tokenizer().vocabulary().size());
}
TokenId id_of(std::string_view spelling) { return tokenizer().find(spelling).value(); }

void expect_language(std::string_view text, const std::vector<std::string>& good,
                     const std::vector<std::string>& bad) {
  const Compiled grammar = gbnf(text);
  for (const std::string& each : good) EXPECT_TRUE(matches(grammar, each)) << text << " on " << each;
  for (const std::string& each : bad) EXPECT_FALSE(matches(grammar, each)) << text << " on " << each;
}

// Along a random walk, each mask equals trying every token.
void expect_exact_masks(const Compiled& grammar, std::mt19937& random, int steps) {
  GrammarMatcher matcher(grammar, {kEndToken});
  for (int step = 0; step < steps; ++step) {
    const std::vector<TokenId> masked = allowed(matcher);
    std::vector<TokenId> tried;
    for (TokenId token = 0; token < tokenizer().vocabulary().size(); ++token) {
      if (GrammarMatcher(matcher).accept(token)) tried.push_back(token);
    }
    ASSERT_EQ(masked, tried) << "at step " << step;
    const TokenId token = masked[random() % masked.size()];
    if (token == kEndToken) {
      matcher = GrammarMatcher(grammar, {kEndToken});
    } else {
      ASSERT_TRUE(matcher.accept(token));
    }
  }
}

struct RandomExpression {
  std::string gbnf, regex;

  RandomExpression(std::mt19937& random, int depth) {
    const unsigned kind = depth == 0 ? 0 : random() % 5;
    if (kind == 0) {
      const std::vector<std::pair<std::string, std::string>> atoms = {
          {"\"a\"", "a"},   {"\"b\"", "b"}, {"\"ab\"", "ab"}, {"[ab]", "[ab]"},
          {"[^a]", "[^a]"}, {".", "."},     {"\"\"", ""}};
      std::tie(gbnf, regex) = atoms[random() % atoms.size()];
      return;
    }
    const RandomExpression left(random, depth - 1), right(random, depth - 1);
    const std::vector<std::string> counts = {"*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}"};
    const std::string middle = kind == 1 ? "|" : "",
                      count = kind == 4 ? counts[random() % counts.size()] : "";
    gbnf = "(" + left.gbnf + " " + middle + " " + right.gbnf + ")" + count;
    regex = "(?:" + left.regex + middle + right.regex + ")" + count;
  }
};

TEST(Gbnf, AgreesWithARegexLibraryAndMasksExactly) {
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    const RandomExpression expression(random, 3);
    SCOPED_TRACE(expression.gbnf);
    const Compiled grammar = gbnf("root ::= " + expression.gbnf);
    const std::regex regex(expression.regex);
    for (int attempt = 0; attempt < 40; ++attempt) {
      std::string text(random() % 7, 'a');
      for (char& letter : text) letter = "aabbc"[random() % 5];
      ASSERT_EQ(matches(grammar, text), std::regex_match(text, regex)) << text;
    }
    expect_exact_masks(grammar, random, 5);
  }
}

TEST(Grammar, MasksEqualTryingEachToken) {
  std::mt19937 random(2);
  for (const char* text :
       {"root ::= \"(\" root* \")\" | [a-c]+", "root ::= .{40,45} \"!\"", "root ::= ([^\"]{0,3} \"\\\"\")+",
        "root ::= [é-日😀]{2,70}", "root ::= <think> !</think>{0,5} </think> .{0,9}",
        "root ::= ([ab]+ \" \"?){0,40}"}) {
    SCOPED_TRACE(text);
    expect_exact_masks(gbnf(text), random, 120);
  }
  for (const char* schema :
       {R"({"type": "string", "minLength": 40, "maxLength": 50})", R"({"type": "string", "maxLength": 4})",
        "{}", R"({"pattern": "^(ab|b)+c$", "minLength": 45, "maxLength": 60})",
        R"({"pattern": "^.+x.$", "maxLength": 48})",
        R"({"properties": {"abc": {"maximum": 12}}, "additionalProperties": {"maxLength": 1}})"}) {
    SCOPED_TRACE(schema);
    expect_exact_masks(compiler().from_json_schema(schema, SchemaMode::kStrict), random, 150);
  }
}

TEST(Gbnf, ReadsTheWholeNotation) {
  expect_language(
      "\xEF\xBB\xBF# Moves\r\nroot ::= (\r\n  move # first\r\n  \" \" move\r\n)+\r\nmove ::= pawn-move [+#]? "
      "|\r\n \"O-O\"\r\npawn-move ::= [a-h] [1-8]",
      {"e4 O-O", "a1# b2+c3 d4"}, {"", "e4", "e9 e4"});
  expect_language(R"(root ::= "\x41\u00e9\U0001F600\n\t\r\"\\\[\]")", {"Aé😀\n\t\r\"\\[]"}, {});
  expect_language("root ::= \"a\r\nb\"", {"a\nb"}, {"a\r\nb"});
  expect_language(R"(root ::= [ぁ-ゟ\]-]+)", {"あ]-ん"}, {"ア", "a"});
  expect_language("root ::= | \"a\" {2} | \"b\"{ 2, } | \"c\"{1,2}", {"", "aa", "bb", "bbbb", "c", "cc"},
                  {"a", "aaa", "b", "ccc"});
  expect_language("root ::= \"(\" root \")\" root | \"\"", {"", "(()())()"}, {"(()", "())"});
}

TEST(Gbnf, MatchesOnlyWellFormedUtf8) {
  expect_language("root ::= .",
                  {"\x7F", "\u0080", "\u07FF", "\u0800", "\uD7FF", "\uE000", "\U00010000", "\U0010FFFF"},
                  {"\x80", "\xC0\x80", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80",
                   "\xE6\x97"});
  const Compiled range = gbnf(R"(root ::= [\u07C3-\U00011042])");
  for (char32_t code = 0x700; code < 0x11100; code += code == 0xD7FF ? 0x801 : 1) {
    std::string text;
    append_utf8(text, code);
    ASSERT_EQ(matches(range, text), code >= 0x7C3 && code <= 0x11042) << uint32_t{code};
  }
}

TEST(Grammar, AllowsTokensThatSplitCharacters) {
  const Compiled grammar = gbnf("root ::= \"日本\"");
  const auto texts = [&](std::string_view start) {
    std::vector<std::string> all;
    for (const TokenId token : allowed(after(grammar, start))) all.push_back(tokenizer().bytes(token));
    return all;
  };
  EXPECT_THAT(texts(""), ElementsAre("\xE6", "日本", "\xE6\x97"));
  EXPECT_THAT(texts("\xE6\x97"), ElementsAre("\xA5", "\xA5\xE6"));
}

TEST(Grammar, EndsOnlyWhereItMayAndTakesNoControlTokenAsText) {
  const Compiled grammar = gbnf("root ::= .{1,8}");
  EXPECT_THAT(allowed(after(grammar, "")), Not(Contains(testing::AnyOf(kEndToken, kCallsToken))));
  EXPECT_THAT(allowed(after(grammar, "a")), Contains(kEndToken));
  EXPECT_FALSE(after(grammar, "a").must_end());
  EXPECT_THAT(allowed(after(grammar, "12345678")), ElementsAre(kEndToken));
  EXPECT_TRUE(after(grammar, "12345678").must_end());
  EXPECT_THAT(allowed(after(gbnf("root ::= \"[CALLS]\""), "")), ElementsAre('['));
  EXPECT_THAT(allowed(after(gbnf("root ::= \"a\" </s>"), "a")), ElementsAre(kEndToken));
  EXPECT_FALSE(after(grammar, "").accept(-1));
  EXPECT_THAT([] { GrammarMatcher(gbnf("root ::= \"\""), {}).token_mask(); }, fails_with("no token"));
}

TEST(Gbnf, MatchesWholeTokens) {
  EXPECT_THAT(allowed(after(gbnf("root ::= <[65,258-260]>"), "")), ElementsAre(65, 258, 259, 260));
  GrammarMatcher matcher = after(gbnf("root ::= <think> !</think>* </think> .*"), "");
  EXPECT_THAT(allowed(matcher), ElementsAre(kThinkToken));
  ASSERT_TRUE(matcher.accept(kThinkToken) && matcher.accept(kCallsToken));
  EXPECT_THAT(allowed(matcher), Not(Contains(kEndToken)));
  ASSERT_TRUE(matcher.accept(kEndThinkToken));
  EXPECT_THAT(allowed(matcher), testing::AllOf(Contains(kEndToken), Not(Contains(kThinkToken))));
}

TEST(Gbnf, NeverLeadsIntoADeadEnd) {
  EXPECT_THAT(
      allowed(after(gbnf("root ::= \"x\" endless | \"y\" [] | \"z\"\nendless ::= \"a\" endless"), "")),
      ElementsAre('z'));
}

TEST(Gbnf, SaysWhatIsWrongAndWhere) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no rule named root"},
      {"root = \"a\"", "line 1, column 6: expected ::="},
      {"root ::= \"é\" other", "line 1, column 14: the rule 'other' is not defined"},
      {"root ::= \"a\"\nb ::= \"b", "line 2, column 7: this \" is never closed"},
      {"root ::= [a\\", "this [ is never closed"},
      {"root ::= (\"a\"", "this ( is never closed"},
      {"root ::= \"a\")", "closes nothing"},
      {"root ::= 'a'", "double quotes"},
      {"root ::= *", "unexpected '*'"},
      {"root ::= [z-a]", "ends before it starts"},
      {"root ::= \"\\d\"", "unknown escape"},
      {"root ::= \"\\u12\"", "4 hexadecimal digits"},
      {"root ::= \"\\uD800\"", "no Unicode character"},
      {"root ::= \"\xE9\"", "not UTF-8"},
      {"root ::= \"a\"{3,2}", "least count"},
      {"root ::= \"a\"{99999999999}", "above the limit"},
      {"root ::= <[9999]>", "token id 9999"},
      {"root ::= <nothing>", "<nothing> is not one token"},
      {"root ::= sum\nsum ::= \" \"? sum \"+1\" | \"1\"", "'sum' is left-recursive"},
      {"root ::= \"a\" root", "no output at all"},
      {"root ::= " + std::string(100000, '('), "limit of 128"},
      {std::string(2 << 20, ' '), "the limit is 1"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT([&] { gbnf(text); }, fails_with(message));
}

TEST(Gbnf, DamagedGrammarsFailCleanlyOrMaskExactly) {
  const std::string sound =
      "root ::= (item \",\"?){1,9} <[258]>?\nitem ::= [^a-c\\n]+ | \"\\u00e9\" root . | !<think> # note\n";
  std::mt19937 random(3);
  int compiled = 0;
  for (int round = 0; round < 400; ++round) {
    std::string text = sound;
    for (int i = 0; i <= round % 2; ++i) text[random() % text.size()] = sound[random() % sound.size()];
    try {
      expect_exact_masks(gbnf(text), random, 2);
      ++compiled;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("the grammar"));
    }
  }
  EXPECT_GT(compiled, 20);
}

TEST(Grammar, CopesWithHugeCountsLongChainsAndAmbiguity) {
  expect_language("root ::= (\"a\"? \"b\"?){2000000000} \"c\"{3,2000000000}", {"abbaccc"}, {"abcc"});
  expect_language("root ::= \"a\"" + std::string(200000, '?'), {"", "a"}, {"aa"});
  // Without merged stacks, each of these has 2^60 of them.
  std::string levels = "root ::= r0\nr60 ::= \"a\"\n";
  for (int i = 0; i < 60; ++i) levels += fmt::format("r{} ::= r{} \"x\" | r{} \"y\"\n", i, i + 1, i + 1);
  expect_language(levels, {"a" + std::string(30, 'x') + std::string(30, 'y')}, {"a" + std::string(59, 'x')});
  expect_language("root ::= \"(\" root \")\" | \"(\" root \"]\" | \"\"",
                  {std::string(60, '(') + std::string(60, ']')}, {"(]]"});
}

TEST(Grammar, StopsAtTheLimitOfWorkAndStaysUsable) {
  const Compiled grammar = gbnf("root ::= \"a\" root \"b\"? root | \"\"");
  EXPECT_THAT([&] { matches(grammar, std::string(100000, 'a')); }, fails_with("too ambiguous"));
  EXPECT_TRUE(matches(grammar, "aabab"));
}

TEST(Grammar, KeepsItsPlaceWhenTheCacheIsDropped) {
  constexpr int kLength = 60000;  // Each count is a state, and these overfill the cache.
  const Compiled grammar = gbnf(fmt::format("root ::= \"(\" root \")\" | .{{{}}} \"!\"", kLength));
  GrammarMatcher idle = after(gbnf(fmt::format("root ::= \"(\" root \")\" | .{{{}}} \"!\"", kLength)), "((a");
  GrammarMatcher busy = idle;
  for (GrammarMatcher* matcher : {&busy, &idle}) {
    ASSERT_TRUE(feed(*matcher, std::string(kLength - 1, 'a') + "!)"));
    EXPECT_THAT(allowed(*matcher), ElementsAre(')'));
  }
}

TEST(Grammar, IsSharedBetweenRequestsAndThreads) {
  EXPECT_EQ(compiler().any_json_object(), compiler().any_json_object());
  EXPECT_NE(gbnf("root ::= [a-c]"), gbnf("root ::= [a-d]"));
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int seed = 0; seed < 3; ++seed) {
    threads.emplace_back([seed] {
      std::mt19937 random(seed);
      expect_exact_masks(compiler().any_json_object(), random, 60);
    });
  }
}

TEST(FreeText, IsUnconstrainedUntilATrigger) {
  GrammarBuilder builder;
  const GrammarPart call = builder.any_json_object();
  const GrammarPart answer = builder.free_text(
      {.triggers = {{.text = "<call>", .then = call}, {.token = kCallsToken, .then = builder.literal("[]")}},
       .needs_trigger = false});
  const Compiled grammar = compiler().compile(
      builder, builder.free_text({.triggers = {{.token = kEndThinkToken, .then = answer}}}));

  GrammarMatcher matcher = after(grammar, "a <call> in thought");
  EXPECT_FALSE(matcher.may_end());
  ASSERT_TRUE(matcher.accept(kEndThinkToken));
  EXPECT_THAT(matcher.token_mask(), IsEmpty());
  GrammarMatcher by_token = matcher;
  ASSERT_TRUE(by_token.accept(kCallsToken));
  EXPECT_THAT(allowed(by_token), ElementsAre('[', id_of("[]")));
  ASSERT_TRUE(feed(matcher, "so <ca<call"));
  EXPECT_THAT(allowed(matcher), Not(Contains(id_of(">x"))));
  ASSERT_TRUE(feed(matcher, ">"));
  EXPECT_THAT(allowed(matcher), ElementsAre('{', id_of("{\""), id_of("{}")));
}

TEST(FreeText, StopsAtTheFirstOfOverlappingTriggers) {
  GrammarBuilder builder;
  const Compiled grammar = compiler().compile(
      builder, builder.free_text(
                   {.triggers = {{.text = "aab"}, {.text = "abab"}, {.text = "bbb"}, {.text = "cbbba"}}}));
  std::mt19937 random(4);
  for (int round = 0; round < 2000; ++round) {
    std::string text(random() % 9, 'a');
    for (char& letter : text) letter = "aabbbc"[random() % 6];
    size_t first_end = std::string::npos;
    for (const std::string_view trigger : {"aab", "abab", "bbb"}) {
      if (const size_t at = text.find(trigger); at != std::string::npos)
        first_end = std::min(first_end, at + trigger.size());
    }
    ASSERT_EQ(matches(grammar, text), first_end == text.size()) << text;
  }
  expect_exact_masks(grammar, random, 50);
}

TEST(FreeText, KeepsOutWhatIsBanned) {
  GrammarBuilder builder;
  const GrammarPart text = builder.free_text({.triggers = {{.text = "<c>", .banned = true},
                                                           {.token = kCallsToken, .banned = true},
                                                           {.token = kThinkToken, .banned = true}},
                                              .needs_trigger = false});
  const Compiled grammar = compiler().compile(builder, text);
  EXPECT_THAT(allowed(after(grammar, "")),
              testing::AllOf(Contains(256), Contains(kEndToken),
                             Not(Contains(testing::AnyOf(kCallsToken, kThinkToken, id_of("<c>b"))))));
  EXPECT_THAT(allowed(after(grammar, "<c")), Not(Contains('>')));
}

TEST(GrammarBuilder, TakesAPartOfASchemaAndGbnf) {
  GrammarBuilder builder;
  const GrammarPart count =
      builder
          .json_parts(R"({"properties": {"a/b": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"enum": [7]}}})",
                      SchemaMode::kStrict, {"/properties/a~1b"})
          .front();
  const Compiled grammar = compiler().compile(
      builder, builder.sequence({builder.gbnf("root ::= [x-z]"), builder.whitespace(), count}));
  EXPECT_TRUE(matches(grammar, "y\n 7"));
  EXPECT_FALSE(matches(grammar, "y8"));
  EXPECT_THAT([&] { compiler().compile(builder, builder.token(9999)); }, fails_with("token id 9999"));
}

TEST(GrammarBuilder, TakesMoreLenientSchemasThanItCanEnforce) {
  GrammarBuilder builder;
  std::vector<GrammarPart> tools;
  tools.reserve(40);
  for (int i = 0; i < 40; ++i)
    tools.push_back(builder.json(R"({"pattern": "a.{20}$", "maxLength": 99})", SchemaMode::kLenient));
  EXPECT_TRUE(matches(compiler().compile(builder, builder.choice(tools)), "\"a\""));
  EXPECT_EQ(builder.skipped_keywords().size(), 40);
}

}  // namespace
}  // namespace ruddle
