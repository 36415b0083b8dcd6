// Tiny vocabularies as GGUF metadata. In both, ids 0 to 255 are the bytes and further tokens follow.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "formats/metadata.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace ruddle {

struct AddedToken {
  std::string spelling;
  TokenKind kind = TokenKind::kControl;
};

inline Metadata with_tokens(std::vector<AddedToken> tokens, const std::vector<AddedToken>& more,
                            const std::string& model) {
  tokens.insert(tokens.end(), more.begin(), more.end());
  MetadataValue::Strings spellings;
  MetadataValue::Integers kinds;
  for (const AddedToken& token : tokens) {
    spellings.push_back(token.spelling);
    kinds.push_back(static_cast<int64_t>(token.kind));
  }
  Metadata metadata;
  metadata.set("tokenizer.ggml.model", MetadataValue::string(model));
  metadata.set("tokenizer.ggml.tokens", MetadataValue::strings(spellings));
  metadata.set("tokenizer.ggml.token_type", MetadataValue::integers(kinds));
  // The first added token is BOS, the second EOS.
  metadata.set("tokenizer.ggml.bos_token_id", MetadataValue::integer(256));
  metadata.set("tokenizer.ggml.eos_token_id", MetadataValue::integer(257));
  return metadata;
}

inline Metadata byte_pair_metadata(const std::string& pre_tokenizer, const std::vector<AddedToken>& added,
                                   const std::vector<std::string>& merges = {}) {
  std::vector<AddedToken> bytes(256, {"", TokenKind::kNormal});
  char32_t spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool is_shifted = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173;
    append_utf8(bytes[byte].spelling, is_shifted ? spare++ : byte);
  }
  Metadata metadata = with_tokens(bytes, added, "gpt2");
  if (!pre_tokenizer.empty()) metadata.set("tokenizer.ggml.pre", MetadataValue::string(pre_tokenizer));
  metadata.set("tokenizer.ggml.merges", MetadataValue::strings(merges));
  return metadata;
}

inline Metadata sentence_piece_metadata(std::vector<AddedToken> added) {
  std::vector<AddedToken> bytes(256, {"", TokenKind::kByte});
  for (size_t byte = 0; byte < bytes.size(); ++byte) bytes[byte].spelling = fmt::format("<0x{:02X}>", byte);
  added.push_back({"\u2581", TokenKind::kNormal});
  return with_tokens(bytes, added, "llama");
}

inline auto fails_with(const std::string& part) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(part));
}

}  // namespace ruddle
