// A small vocabulary with the tokens that make masks hard.
#pragma once

#include "unit/text/small_vocabularies.h"

namespace ruddle {

inline constexpr TokenId kEndToken = 257, kCallsToken = 258, kThinkToken = 259, kEndThinkToken = 260;

// Ids 0 to 255 are the bytes.
inline Tokenizer grammar_tokenizer() {
  std::vector<AddedToken> added = {{"<s>"},
                                   {"</s>"},
                                   {"[CALLS]"},
                                   {"<think>", TokenKind::kUserDefined},
                                   {"</think>", TokenKind::kUserDefined}};
  const Vocabulary bytes = read_vocabulary(byte_pair_metadata("gpt-2", added));
  const std::vector<std::string> texts = {"ab",
                                          "ba",
                                          "aa",
                                          "abc",
                                          "aaaa",
                                          "hello",
                                          " world",
                                          "true",
                                          "false",
                                          "null",
                                          "name",
                                          "12",
                                          "007",
                                          "999",
                                          "0.",
                                          "e+",
                                          "-1",
                                          "{\"",
                                          "\":",
                                          "\": \"",
                                          "\", \"",
                                          "\"}",
                                          "\"]",
                                          "a\"",
                                          "\",\n",
                                          "[[",
                                          "]]",
                                          "}}",
                                          "},{",
                                          "{}",
                                          "[]",
                                          "\n\n",
                                          "\n  ",
                                          "  ",
                                          "\\n",
                                          "\\\"",
                                          "\\u",
                                          "\\ud83d",
                                          "\\ude00",
                                          "d8",
                                          "é",
                                          "éa",
                                          "日本",
                                          "😀",
                                          "\xE6\x97",
                                          "\xA5\xE6",
                                          "\xF0\x9F",
                                          "\x98\x80",
                                          "a\xC3",
                                          "\xA9\"",
                                          "\u2028",
                                          "<c",
                                          ">x",
                                          "a<c>{",
                                          "<c>b",
                                          "))",
                                          "(a",
                                          std::string(20, 'a'),
                                          std::string(33, 'b')};
  for (const std::string& text : texts) {
    std::string spelling;
    for (const uint8_t byte : text) spelling += bytes.tokens[byte];
    added.push_back({spelling, TokenKind::kNormal});
  }
  added.push_back({"abc", TokenKind::kUserDefined});  // The same bytes as another token.
  return Tokenizer(read_vocabulary(byte_pair_metadata("gpt-2", added)));
}

inline std::vector<TokenId> tokens_in(const std::vector<uint32_t>& mask, int vocabulary_size) {
  std::vector<TokenId> tokens;
  for (TokenId token = 0; token < vocabulary_size; ++token) {
    if (mask.empty() || (mask[token / 32] >> token % 32 & 1) != 0) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace ruddle
