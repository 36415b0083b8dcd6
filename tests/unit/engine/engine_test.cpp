#include "engine/engine.h"

#include <gmock/gmock.h>

#include <atomic>
#include <bit>
#include <cmath>
#include <set>
#include <thread>

#include "base/error.h"
#include "scripted_device.h"
#include "text/grammar/grammar.h"
#include "text/pre_tokenizer.h"
#include "text/tokenizer.h"

namespace ruddle {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Reason = Outcome::Reason;

constexpr int kContext = 64;
// The cat is the bytes 20 F0 9F, 98 and B8: a space and U+1F638.
enum : Token {
  kA,
  kB,
  kC,
  kCatStart,
  kCatMiddle,
  kCatEnd,
  kEndOfText,
  kEndOfTurn,
  kStartOfTurn,
  kVocabulary
};

Tokenizer small_tokenizer() {
  Vocabulary vocabulary{
      .tokens = {"a", "b", "c", "ĠðŁ", "ĺ", "¸", "<eos>", "<end_of_turn>", "<start_of_turn>"}};
  vocabulary.kinds.resize(kEndOfText, TokenKind::kNormal);
  vocabulary.kinds.resize(kVocabulary, TokenKind::kControl);
  vocabulary.pre_tokenizer = &pre_tokenizers().front();
  return Tokenizer(std::move(vocabulary));
}

struct Transcript {
  std::vector<Token> tokens;
  std::vector<std::string> pieces;  // Those that aren't empty.
  std::string text;
  Outcome outcome;
};

Transcript read_all(Reply reply) {
  for (Transcript transcript;;) {
    const Event event = reply.next();
    if (event.token) transcript.tokens.push_back(*event.token);
    if (!event.text.empty()) transcript.pieces.push_back(event.text);
    transcript.text += event.text;
    if (event.outcome) {
      transcript.outcome = *event.outcome;
      return transcript;
    }
  }
}

class EngineTest : public testing::Test {
 protected:
  void load(Script script, EngineOptions options = {}) {
    program.ops = {{Sample{program.add_buffer("logits", kVocabulary), kVocabulary}}};
    device.script = std::move(script);
    engine.emplace(program, device, make_plan(program, kContext, device, {.micro_batch = 16, .sequences = 4}),
                   &tokenizer, std::move(options));
  }

  // After a prompt of one token the model says these, and then "a" for ever.
  void load_saying(const std::vector<Token>& tokens) {
    load([tokens](const std::vector<Token>& context, const Step::Output&) {
      return StepResult::Output{context.size() <= tokens.size() ? tokens[context.size() - 1] : kA};
    });
  }

  Transcript generate(Request request) {
    if (request.prompt.empty()) request.prompt = {kA};
    return read_all(engine->submit(std::move(request)));
  }

  std::string error_of(const Request& request) {
    try {
      generate(request);
    } catch (const Error& error) {
      return error.what();
    }
    return "no error";
  }

  Program program;
  ScriptedDevice device;
  Tokenizer tokenizer = small_tokenizer();
  std::optional<Engine> engine;
};

TEST_F(EngineTest, StreamsACharacterSplitOverTokensWhole) {
  load_saying({kB, kCatStart, kCatMiddle, kCatEnd});
  EXPECT_THAT(generate({.max_tokens = 4}).pieces, ElementsAre("b", " ", "😸"));

  const Transcript cut = generate({.max_tokens = 3});
  EXPECT_THAT(cut.pieces, ElementsAre("b", " ", "\uFFFD"));
  EXPECT_EQ(cut.text, tokenizer.decode(cut.tokens));
  EXPECT_EQ(cut.outcome.reason, Reason::kLength);
}

TEST_F(EngineTest, StopsAtAnyEndTokenWithoutShowingIt) {
  load_saying({kB, kEndOfTurn, kC, kEndOfText});
  const auto expect_stop = [&](const std::vector<Token>& end_tokens, const std::string& text) {
    const Transcript transcript = generate({.end_tokens = end_tokens});
    EXPECT_EQ(transcript.text, text);
    EXPECT_EQ(transcript.outcome.reason, Reason::kStop);
  };
  expect_stop({kEndOfText, kEndOfTurn}, "b");
  expect_stop({kEndOfText}, "bc");
  expect_stop({kC}, "b");
}

TEST_F(EngineTest, StopStringsMatchAcrossTokensAndControlTokens) {
  load_saying({kA, kB, kC, kStartOfTurn, kB});
  EXPECT_EQ(generate({.stop_strings = {"bc"}}).text, "a");
  EXPECT_EQ(generate({.stop_strings = {"<start_of_turn>"}}).text, "abc");
  EXPECT_EQ(generate({.stop_strings = {"<start_of_turn>b"}}).outcome.reason, Reason::kStop);
  EXPECT_EQ(generate({.max_tokens = 2, .stop_strings = {"bc"}}).text, "ab");
}

TEST_F(EngineTest, SaysWhatEndedTheReply) {
  load_saying({kB, kC, kEndOfTurn});
  const Outcome by_token = generate({.end_tokens = {kEndOfText, kEndOfTurn}}).outcome;
  EXPECT_EQ(by_token.end_token, kEndOfTurn);
  EXPECT_EQ(by_token.stop_string, std::nullopt);
  const Outcome by_string = generate({.max_tokens = 2, .stop_strings = {"x", "bc"}}).outcome;
  EXPECT_EQ(by_string.reason, Reason::kStop);
  EXPECT_EQ(by_string.end_token, std::nullopt);
  EXPECT_EQ(by_string.stop_string, "bc");
}

TEST_F(EngineTest, ShowsTheChosenControlTokens) {
  load_saying({kStartOfTurn, kB, kEndOfTurn});
  EXPECT_EQ(generate({.max_tokens = 3, .shown_tokens = {kEndOfTurn}}).text, "b<end_of_turn>");
}

TEST_F(EngineTest, AReasoningBudgetClosesThinkingThatBeginsTheReply) {
  const auto think = [&](const std::string& opening, const std::string& closing, int budget) {
    const Transcript transcript =
        generate({.max_tokens = 8, .reasoning = {budget, opening, closing, {kC, kC}}});
    return std::pair(transcript.text, transcript.outcome.reasoning_tokens);
  };
  using Result = std::pair<std::string, int>;
  load_saying({kB, kB, kA, kB, kA, kB, kA, kB});
  EXPECT_EQ(think("bb", "cc", 2), Result("bbabccab", 6));
  EXPECT_EQ(think("bb", "cc", 0), Result("bbccabab", 4));
  EXPECT_EQ(think("", "cc", 3), Result("bbaccbab", 5));
  EXPECT_EQ(think("bb", "cc", 5), Result("bbababac", 8));
  EXPECT_EQ(think("bb", "ab", 2), Result("bbababab", 4));
  EXPECT_EQ(think("ab", "cc", 1), Result("bbababab", 0));

  load_saying({kCatStart, kCatMiddle, kCatEnd});
  EXPECT_EQ(think("", "cc", 1), Result(" 😸ccaaa", 5));
}

// The allowed token with the lowest id.
StepResult::Output first_allowed(const std::vector<Token>&, const Step::Output& output) {
  uint32_t allowed = output.token_mask.empty() ? ~0U : output.token_mask[0];
  for (const LogitAdjustment& adjustment : output.adjustments) allowed &= ~(1U << adjustment.token);
  return {allowed == 0 ? kBrokenLogits : std::countr_zero(allowed)};
}

TEST_F(EngineTest, EachTokenFollowsTheGrammarWhateverElseRuns) {
  const GrammarCompiler compiler(tokenizer);
  for (const auto kind : {DeviceInfo::Kind::kGpu, DeviceInfo::Kind::kCpu}) {
    engine.reset();
    device.description.kind = kind;
    load(first_allowed);
    Reply free = engine->submit({.prompt = {kB}, .max_tokens = 40});
    Reply other = engine->submit(
        {.prompt = {kB}, .max_tokens = 6, .grammar = compiler.from_gbnf(R"(root ::= ("c" "b")+)")});
    const Transcript bound = generate(
        {.end_tokens = {kEndOfText}, .grammar = compiler.from_gbnf(R"(root ::= "cb" [bc] "😸"? "ac")")});
    EXPECT_EQ(bound.text, "cbbac");
    EXPECT_EQ(bound.outcome.reason, Reason::kStop);
    EXPECT_EQ(read_all(std::move(other)).text, "cbcbcb");
    EXPECT_EQ(read_all(std::move(free)).text, std::string(40, 'a'));
  }
}

TEST_F(EngineTest, AGrammarCoversTheGivenStartAndForcedTokens) {
  load(first_allowed);
  const GrammarCompiler compiler(tokenizer);
  const auto grammar = compiler.from_gbnf(R"(root ::= "b" "a"* "c" "b")");
  EXPECT_EQ(generate({.grammar = grammar, .reasoning = {2, "b", "c", {kB, kC, kA}}}).text, "baacb");
  EXPECT_EQ(generate({.grammar = grammar, .grammar_prefix = {kB, kC}}).text, "b");
  EXPECT_EQ(generate({.grammar = grammar, .grammar_prefix = {kB, kC, kB}}).text, "");
  EXPECT_THAT(error_of({.grammar = grammar, .grammar_prefix = {kC}}), HasSubstr("doesn't fit the grammar"));
}

TEST_F(EngineTest, AGrammarThatCannotBeFollowedFailsOnlyItsRequest) {
  load(first_allowed);
  const GrammarCompiler compiler(tokenizer);
  EXPECT_NE(error_of({.grammar = compiler.from_gbnf(R"(root ::= "bbz")")}), "no error");
  EXPECT_THAT(error_of({.sampler = {.logit_bias = {{kC, -INFINITY}}},
                        .grammar = compiler.from_gbnf(R"(root ::= "bc")")}),
              HasSubstr("bans every token"));
  EXPECT_EQ(generate({.max_tokens = 2}).text, "aa");
}

TEST_F(EngineTest, LogprobsComeWithEachTokenOnRequest) {
  load([](const auto&, const Step::Output& output) {
    StepResult::Output result{.token = kB, .log_probability = output.wants_log_probabilities ? -2.0F : NAN};
    for (int i = 0; i < output.alternatives; ++i)
      result.alternatives.push_back({i, -1.0F - static_cast<float>(i)});
    return result;
  });
  const Event event = engine->submit({.prompt = {kA}, .top_logprobs = 3}).next();
  ASSERT_TRUE(event.logprobs);
  EXPECT_EQ(event.logprobs->logprob, -2);
  EXPECT_THAT(event.logprobs->top, ElementsAre(FieldsAre(kA, -1), FieldsAre(kB, -2), FieldsAre(kC, -3)));
  EXPECT_FALSE(engine->submit({.prompt = {kA}}).next().logprobs);
  EXPECT_THAT(error_of({.top_logprobs = 21}), HasSubstr("0 to 20"));
}

TEST_F(EngineTest, AReaderThatIsWokenNeedsNoPolling) {
  load_saying({});
  EventQueue wakes;
  Reply reply = engine->submit({.prompt = {kA}, .max_tokens = 50});
  reply.on_ready([&] { wakes.push({}); });
  int tokens = 0;
  for (bool ended = false; !ended;) {
    ASSERT_TRUE(wakes.pop(std::chrono::seconds(30)));
    while (const std::optional<Event> event = reply.poll()) {
      tokens += event->token ? 1 : 0;
      ended = event->outcome.has_value();
    }
  }
  EXPECT_EQ(tokens, 50);
}

TEST_F(EngineTest, MetricsAddUp) {
  load_saying({});
  for (int i = 0; i < 2; ++i) generate({.prompt = std::vector<Token>(40, kB), .max_tokens = 5});
  while (engine->metrics().requests < 2) std::this_thread::yield();
  const EngineMetrics metrics = engine->metrics();
  EXPECT_EQ(metrics.prompt_tokens, 41);
  EXPECT_EQ(metrics.cached_tokens, 39);
  EXPECT_EQ(metrics.generated_tokens, 10);
  EXPECT_EQ(metrics.running + metrics.waiting + metrics.pages_used, 0);
  EXPECT_EQ(metrics.pages_cached, 2);
  EXPECT_EQ(metrics.pages_free, engine->plan().limits.pages - 2);
}

TEST_F(EngineTest, WholePagesThatLedToBrokenLogitsAreNotReused) {
  load([](const std::vector<Token>& context, const auto&) {
    return StepResult::Output{context.back() == kC ? kBrokenLogits : kA};
  });
  std::vector<Token> prompt(40, kB);
  prompt.back() = kC;
  EXPECT_THAT(error_of({.prompt = prompt}), HasSubstr("NaN"));
  prompt.back() = kB;
  EXPECT_EQ(generate({.prompt = prompt, .max_tokens = 1}).outcome.cached_tokens, 0);
}

TEST_F(EngineTest, BrokenLogitsGiveAnErrorNeverAToken) {
  load_saying({kB, kBrokenLogits});
  Reply reply = engine->submit({.prompt = {kA}});
  EXPECT_EQ(reply.next().token, kB);
  EXPECT_THAT([&] { reply.next(); }, ThrowsMessage<Error>(HasSubstr("NaN")));
  EXPECT_EQ(generate({.prompt = {kA, kB, kC}, .max_tokens = 2}).outcome.cached_tokens, 0);
}

TEST_F(EngineTest, BrokenLogitsAreNeverScored) {
  load([](const auto&, const auto&) { return StepResult::Output{.logits = {0, NAN}}; });
  const auto on_logits = [](int, std::span<const float>) { ADD_FAILURE(); };
  EXPECT_THAT(error_of({.max_tokens = 0, .scoring = {0, on_logits}}), HasSubstr("NaN"));
}

TEST_F(EngineTest, AFullContextIsACleanStop) {
  load_saying({});
  for (const int prompt_tokens : {10, kContext - 1}) {
    const Outcome outcome = generate({.prompt = std::vector<Token>(prompt_tokens, kB)}).outcome;
    EXPECT_EQ(outcome.reason, Reason::kLength);
    EXPECT_EQ(outcome.generated_tokens, kContext - prompt_tokens);
  }
}

TEST_F(EngineTest, RefusesInvalidRequests) {
  load_saying({});
  EXPECT_THAT(error_of({.prompt = std::vector<Token>(70, kA)}),
              AllOf(HasSubstr("70 tokens"), HasSubstr("context of 64"), HasSubstr("-c 71")));
  EXPECT_THAT(error_of({.prompt = {kVocabulary}}), HasSubstr("outside the vocabulary"));
  EXPECT_THAT(error_of({.prompt = {-1}}), HasSubstr("outside the vocabulary"));
  EXPECT_THAT(error_of({.sampler = {.logit_bias = {{kVocabulary, 1}}}}), HasSubstr("logit bias"));
  EXPECT_THAT(error_of({.sampler = {.logit_bias = {{kA, NAN}}}}), HasSubstr("bias of token"));
  EXPECT_THAT(error_of({.sampler = {.settings = {.temperature = NAN}}}), HasSubstr("temperature"));
  EXPECT_THAT(error_of({.sampler = {.settings = {.top_p = 1.5}}}), HasSubstr("top-p"));
  EXPECT_THAT(error_of({.sampler = {.settings = {.repeat_penalty = 0}}}), HasSubstr("repeat penalty"));
  EXPECT_THAT([&] { engine->submit({}); }, ThrowsMessage<Error>(HasSubstr("no tokens")));
}

TEST_F(EngineTest, TheNextTurnReusesTheLastOne) {
  load_saying({kB, kC, kEndOfTurn});
  generate({.end_tokens = {kEndOfTurn}});
  EXPECT_EQ(generate({.prompt = {kA, kB, kC, kEndOfTurn, kB, kB}, .max_tokens = 1}).outcome.cached_tokens, 4);
}

TEST_F(EngineTest, ASeedGivesTheSameDrawsWhateverElseRuns) {
  load(
      [](const auto&, const Step::Output& output) { return StepResult::Output{Token(output.draw_key % 3)}; });
  const auto text_for = [&](uint64_t seed) { return generate({.sampler = {.seed = seed}}).text; };
  std::vector<std::string> alone(12);
  for (size_t seed = 0; seed < alone.size(); ++seed) alone[seed] = text_for(seed);
  EXPECT_EQ(std::set(alone.begin(), alone.end()).size(), alone.size());

  std::vector<std::string> together(alone.size());
  std::vector<std::jthread> callers;
  callers.reserve(alone.size());
  for (size_t seed = 0; seed < alone.size(); ++seed)
    callers.emplace_back([&, seed] { together[seed] = text_for(seed); });
  callers.clear();
  EXPECT_EQ(together, alone);
}

TEST_F(EngineTest, CancellingEndsTheReplyWithinTheStepsInFlight) {
  std::atomic<bool> cancelled = false;
  load([&](const auto&, const auto&) {
    cancelled.wait(false);
    return StepResult::Output{kA};
  });
  Reply reply = engine->submit({.prompt = {kA}});
  reply.cancel();
  cancelled = true;
  cancelled.notify_all();
  const Outcome outcome = reply.wait();
  EXPECT_EQ(outcome.reason, Reason::kCancelled);
  EXPECT_LE(outcome.generated_tokens, Backend::kStepsInFlight);
  engine.reset();
}

TEST_F(EngineTest, ADeviceFailureReachesThisRequestAndLaterOnes) {
  std::vector<std::string> reported;
  load([](const auto&, const auto&) -> StepResult::Output { fail("the GPU was lost"); },
       {.on_failure = [&](const std::string& reason) { reported.push_back(reason); }});
  EXPECT_EQ(engine->failure(), std::nullopt);
  EXPECT_EQ(error_of({}), "the GPU was lost");
  EXPECT_EQ(engine->failure(), "the GPU was lost");
  EXPECT_EQ(error_of({}), "the GPU was lost");
  engine.reset();
  EXPECT_THAT(reported, ElementsAre("the GPU was lost"));
}

TEST_F(EngineTest, ALoadFailureReachesTheCaller) {
  EXPECT_THAT([&] { load(nullptr); }, ThrowsMessage<std::runtime_error>(HasSubstr("nothing to load")));
}

}  // namespace
}  // namespace ruddle
