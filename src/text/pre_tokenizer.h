#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle {

// How a byte-level BPE vocabulary cuts text into words before it merges their bytes.
struct PreTokenizer {
  // The values of tokenizer.ggml.pre that mean these rules. The first is the one to write.
  std::vector<std::string_view> names;
  // Spelled as in tokenizer.json. Each in turn cuts every word into its matches and the gaps between them.
  std::vector<std::string_view> patterns;
  // The text is normalized to NFC first.
  bool nfc = false;
  // A word that is itself a token skips the merges: "ignore_merges" in tokenizer.json.
  bool ignore_merges = false;
  // Whether prompts start with BOS when the file doesn't say.
  bool add_bos = false;
};

// The patterns implied by tokenizer.json's ByteLevel step with use_regex, and by its Digits step with and
// without individual_digits.
inline constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kSingleDigitPattern = R"(\p{N})";
inline constexpr std::string_view kDigitRunPattern = R"(\p{N}+)";

std::span<const PreTokenizer> pre_tokenizers();

// Null if the name is unknown.
const PreTokenizer* find_pre_tokenizer(std::string_view name);

// The rules that cut with these patterns, or null. Where several do, the one that also agrees on `nfc` and
// `ignore_merges` wins; vocabulary.h has the keys that record a difference.
const PreTokenizer* match_pre_tokenizer(std::span<const std::string> patterns, bool nfc, bool ignore_merges);

}  // namespace ruddle
