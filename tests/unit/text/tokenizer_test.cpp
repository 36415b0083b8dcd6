#include "text/tokenizer.h"

#include <rapidcheck.h>

#include <algorithm>

#include "base/log.h"
#include "text/detokenizer.h"
#include "text/pre_tokenizer.h"
#include "text/stop_matcher.h"
#include "text/word_splitter.h"
#include "unit/text/small_vocabularies.h"

namespace ruddle {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr TokenKind kNormal = TokenKind::kNormal;
const std::vector<AddedToken> kAdded = {
    {"<s>"}, {"</s>"}, {"ab", kNormal}, {"abc", kNormal}, {"<think>", TokenKind::kUserDefined}};
enum : TokenId { kBos = 256, kEos, kAb, kAbc, kThink, kSpace };

Tokenizer byte_pairs(const std::string& pre_tokenizer) {
  return Tokenizer(read_vocabulary(byte_pair_metadata(pre_tokenizer, kAdded, {"a b"})));
}

std::string text_from(const std::vector<std::string>& pieces) {
  std::string text;
  for (const std::string& piece : *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces)))
    text += piece;
  return text;
}

std::string awkward_bytes() {
  return text_from({"a", "b", "c", "Z", " ", "\n", "\r", "7", "'s", "<s>", "<think>", "<", "\u00E9", "\u4E2D",
                    "\U0001F638", "\xF0\x9F", "\xFF", "\xED\xA0\x80", std::string(1, '\0')});
}

std::string warnings_from_reading(const Metadata& metadata) {
  std::string warnings;
  set_log_sink([&](LogLevel /*level*/, std::string_view line) { warnings += line; });
  read_vocabulary(metadata);
  set_log_sink({});
  return warnings;
}

TEST(Tokenizer, TakesWholeWordsOnlyWhereTheModelIgnoresMerges) {
  EXPECT_THAT(byte_pairs("gpt-2").encode("abc"), ElementsAre(kAb, 'c'));
  EXPECT_THAT(byte_pairs("llama-bpe").encode("abc"), ElementsAre(kBos, kAbc));
}

TEST(Tokenizer, ParsesControlTokensOnRequestAndUserDefinedOnesAlways) {
  const Tokenizer tokenizer = byte_pairs("gpt-2");
  EXPECT_THAT(tokenizer.encode("x<s><think>"), ElementsAre('x', kBos, kThink));
  EXPECT_THAT(tokenizer.encode("<s><think>", {.parse_control = false}), ElementsAre('<', 's', '>', kThink));
}

TEST(Tokenizer, NeverMergesItsWayToAControlToken) {
  const Tokenizer tokenizer(read_vocabulary(byte_pair_metadata("llama-bpe", {{"<s>"}, {"ab"}}, {"a b"})));
  EXPECT_THAT(tokenizer.encode("ab", {.add_bos = false, .parse_control = false}), ElementsAre('a', 'b'));
}

TEST(Tokenizer, PutsTheSpacePrefixWhereTheFileSays) {
  Metadata metadata = sentence_piece_metadata(kAdded);
  const auto encode = [&] {
    return Tokenizer(read_vocabulary(metadata)).encode(" x</s>y", {.add_bos = false});
  };
  EXPECT_THAT(encode(), ElementsAre(kSpace, kSpace, 'x', kEos, kSpace, 'y'));
  metadata.set(std::string(kPrependSchemeKey), MetadataValue::string("always"));
  EXPECT_THAT(encode(), ElementsAre(kSpace, 'x', kEos, kSpace, 'y'));
  metadata.set(std::string(kPrependSchemeKey), MetadataValue::string("first"));
  EXPECT_THAT(encode(), ElementsAre(kSpace, 'x', kEos, 'y'));
}

TEST(Tokenizer, LosesNoBytes) {
  Metadata metadata = sentence_piece_metadata(kAdded);
  metadata.set("tokenizer.ggml.add_space_prefix", MetadataValue::boolean(false));
  std::vector<Tokenizer> tokenizers;
  tokenizers.emplace_back(read_vocabulary(metadata));
  for (const PreTokenizer& rules : pre_tokenizers())
    tokenizers.push_back(byte_pairs(std::string(rules.names[0])));
  EXPECT_TRUE(rc::check([&] {
    const std::string text = awkward_bytes();
    for (const Tokenizer& tokenizer : tokenizers) {
      std::string bytes;
      for (const TokenId token : tokenizer.encode(text, {.add_bos = false}))
        bytes += tokenizer.bytes(token, true);
      RC_ASSERT(bytes == text);
    }
  }));
}

TEST(Tokenizer, RefusesIdsOutsideTheVocabulary) {
  EXPECT_THAT([] { byte_pairs("gpt-2").bytes(9999); }, fails_with("9999"));
}

TEST(PreTokenizer, IsRecognizedFromItsPatterns) {
  for (const PreTokenizer& rules : pre_tokenizers()) {
    const std::vector<std::string> patterns(rules.patterns.begin(), rules.patterns.end());
    const PreTokenizer* match = match_pre_tokenizer(patterns, rules.nfc, rules.ignore_merges);
    ASSERT_NE(match, nullptr);
    EXPECT_EQ(std::tie(match->patterns, match->nfc, match->ignore_merges),
              std::tie(rules.patterns, rules.nfc, rules.ignore_merges));
    for (const std::string_view name : rules.names) EXPECT_EQ(find_pre_tokenizer(name), &rules);
  }
  EXPECT_EQ(match_pre_tokenizer(std::vector<std::string>{"x+"}, false, false), nullptr);
}

TEST(PreTokenizer, KeepsAVeryLongRunWhole) {
  for (const PreTokenizer& rules : pre_tokenizers()) {
    for (const char repeated : {'a', 'A', ' '}) {
      int words = 0;
      WordSplitter(rules.patterns).split(std::string(1'000'000, repeated) + "1", [&](std::string_view) {
        ++words;
      });
      EXPECT_LE(words, 3) << rules.names[0];
    }
  }
}

TEST(Vocabulary, InfersAMissingPreTokenizerAndNamesTheOverride) {
  for (const char* name : {"", "default"}) {
    Metadata metadata = byte_pair_metadata(name, {{"<|begin_of_text|>"}, {"<|end_of_text|>"}});
    EXPECT_EQ(read_vocabulary(metadata).pre_tokenizer, find_pre_tokenizer("llama-bpe"));
    EXPECT_THAT(warnings_from_reading(metadata), AllOf(HasSubstr("llama-bpe"), HasSubstr("--override-kv")));
    metadata.apply_override("tokenizer.ggml.pre=str:qwen2");
    EXPECT_EQ(read_vocabulary(metadata).pre_tokenizer, find_pre_tokenizer("qwen2"));
    EXPECT_EQ(warnings_from_reading(metadata), "");
  }
}

TEST(Vocabulary, SentencePieceNeedsNoPreTokenizer) {
  EXPECT_EQ(warnings_from_reading(sentence_piece_metadata(kAdded)), "");
}

TEST(Vocabulary, NamesWhatIsWrong) {
  const auto reading_with = [](const char* key, const MetadataValue& value) {
    Metadata metadata = byte_pair_metadata("gpt-2", kAdded, {"a b"});
    metadata.set(key, value);
    return [metadata] { read_vocabulary(metadata); };
  };
  EXPECT_THAT(reading_with("tokenizer.ggml.pre", MetadataValue::string("novel")), fails_with("'novel'"));
  EXPECT_THAT(reading_with("tokenizer.ggml.model", MetadataValue::string("t5")), fails_with("'t5'"));
  EXPECT_THAT(reading_with("tokenizer.ggml.eos_token_id", MetadataValue::integer(999)),
              fails_with("eos_token_id is 999"));
  EXPECT_THAT(reading_with("tokenizer.ggml.token_type", MetadataValue::integers({1})),
              fails_with("token_type has 1"));
}

TEST(Vocabulary, GathersEveryEndToken) {
  Metadata metadata =
      byte_pair_metadata("gpt-2", {{"<s>"}, {"</s>"}, {"<turn>"}, {"<|im_end|>", TokenKind::kUserDefined}});
  metadata.set(std::string(kEndTokensKey), MetadataValue::integers({1, 106}));
  metadata.set("tokenizer.ggml.eot_token_id", MetadataValue::integer(258));
  EXPECT_THAT(read_vocabulary(metadata).end_tokens, ElementsAre(1, 106, kEos, 258, 259));
}

TEST(Vocabulary, HarmonysEndOfMessageEndsNoReplyThoughPhisDoes) {
  EXPECT_THAT(read_vocabulary(byte_pair_metadata("gpt-4o", {{"<s>"}, {"</s>"}, {"<|end|>"}})).end_tokens,
              ElementsAre(kEos, 258));
  Metadata harmony =
      byte_pair_metadata("gpt-4o", {{"<s>"}, {"</s>"}, {"<|end|>"}, {"<|channel|>"}, {"<|call|>"}});
  harmony.set("tokenizer.ggml.eot_token_id", MetadataValue::integer(258));
  EXPECT_THAT(read_vocabulary(harmony).end_tokens, ElementsAre(kEos, 260));
}

TEST(Vocabulary, ReadsWhatOllamasConverterWrites) {
  Metadata gpt_oss = byte_pair_metadata("default", kAdded, {"a b"});
  gpt_oss.set("general.architecture", MetadataValue::string("gptoss"));
  EXPECT_EQ(read_vocabulary(gpt_oss).pre_tokenizer, find_pre_tokenizer("gpt-4o"));
  EXPECT_EQ(warnings_from_reading(gpt_oss), "");

  // "bc" is the first merge, though "ab" is the first token.
  Metadata gemma = sentence_piece_metadata({{"<bos>"},
                                            {"<eos>"},
                                            {"<turn|>", kNormal},
                                            {"a", kNormal},
                                            {"b", kNormal},
                                            {"c", kNormal},
                                            {"ab", kNormal},
                                            {"bc", kNormal}});
  gemma.set("general.architecture", MetadataValue::string("gemma3"));
  EXPECT_THAT(Tokenizer(read_vocabulary(gemma)).encode("abc"), ElementsAre(kBos, 262, 261));
  gemma.set("tokenizer.ggml.pre", MetadataValue::string("gemma4"));
  gemma.set("tokenizer.ggml.merges", MetadataValue::strings({"b c", "a b"}));
  EXPECT_THAT(Tokenizer(read_vocabulary(gemma)).encode("abc<turn|>"), ElementsAre(kBos, 259, 263, 258));
  EXPECT_THAT(read_vocabulary(gemma).end_tokens, ElementsAre(kEos, 258));
}

TEST(Tokenizer, Phi3sMarkersSwallowTheSpaceAfterThem) {
  const Tokenizer phi(
      read_vocabulary(sentence_piece_metadata({{"<s>"}, {"</s>"}, {"<|end|>"}, {"<|placeholder1|>"}})));
  EXPECT_THAT(phi.encode("<|end|>\n <|end|>"), ElementsAre(kBos, 258, 258));
}

TEST(Detokenizer, HoldsBackACharacterThatBeginsInsideALongerToken) {
  // The spelling of the bytes 20 F0 9F.
  const Tokenizer tokenizer(read_vocabulary(
      byte_pair_metadata("gpt-2", {{"<s>"}, {"</s>"}, {"\u0120\u00F0\u0141", kNormal}}, {"a b"})));
  Detokenizer whole(tokenizer);
  EXPECT_EQ(whole.push(258), " ");
  EXPECT_EQ(whole.push(0x98), "");
  EXPECT_EQ(whole.push(0xB8), "\U0001F638");
  EXPECT_EQ(whole.finish(), "");

  Detokenizer cut_short(tokenizer);
  EXPECT_EQ(cut_short.push(258), " ");
  EXPECT_EQ(cut_short.push(0x98), "");
  EXPECT_EQ(cut_short.finish(), "\uFFFD");
  EXPECT_EQ(tokenizer.decode(std::vector<TokenId>{258, 0x98}), " \uFFFD");
}

TEST(Detokenizer, EmitsValidTextThatEqualsRepairingAllTheBytesAtOnce) {
  const Tokenizer tokenizer = byte_pairs("gpt-2");
  EXPECT_TRUE(rc::check([&] {
    const std::string bytes = awkward_bytes();
    std::string repaired;
    for (size_t at = 0; at < bytes.size(); at += read_utf8(bytes, at).size)
      append_utf8(repaired, read_utf8(bytes, at).code);
    Detokenizer detokenizer(tokenizer, {.show_control = true});
    std::string streamed;
    for (const TokenId token : tokenizer.encode(bytes)) {
      const std::string text = detokenizer.push(token);
      RC_ASSERT(valid_utf8_prefix(text) == text.size());
      streamed += text;
    }
    RC_ASSERT(streamed + detokenizer.finish() == repaired);
  }));
}

TEST(Detokenizer, DropsControlTokensAndTheSpacePrefix) {
  const Tokenizer tokenizer(read_vocabulary(sentence_piece_metadata(kAdded)));
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("x y</s>"), {.starts_text = true}), "x y");
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("x y")), " x y");
}

TEST(StopMatcher, HoldsBackOnlyPossiblePrefixes) {
  StopMatcher matcher({"STOP", ""});
  EXPECT_EQ(matcher.push("go ST"), "go ");
  EXPECT_EQ(matcher.push("ART S"), "START ");
  EXPECT_EQ(matcher.push("TOP more"), "");
  EXPECT_EQ(matcher.matched(), "STOP");
  EXPECT_EQ(matcher.push("later") + matcher.finish(), "");
}

TEST(StopMatcher, AgreesWithSearchingTheWholeText) {
  EXPECT_TRUE(rc::check([] {
    const std::vector<std::string> stops = {"aabab", "bab", "\u00E9\u00E9a"};
    StopMatcher matcher(stops);
    std::string all;
    std::string shown;
    for (int chunk = 0; chunk < 4; ++chunk) {
      const std::string text = text_from({"a", "b", "c", "\u00E9"});
      all += text;
      shown += matcher.push(text);
      RC_ASSERT(valid_utf8_prefix(shown) == shown.size());
    }
    std::pair<size_t, size_t> first_match{SIZE_MAX, all.size()};  // Its end and its start.
    for (const std::string& stop : stops) {
      if (const size_t at = all.find(stop); at != std::string::npos)
        first_match = std::min(first_match, {at + stop.size(), at});
    }
    RC_ASSERT(shown + matcher.finish() == all.substr(0, first_match.second));
  }));
}

}  // namespace
}  // namespace ruddle
