#include "text/word_splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cstdint>
#include <string>

#include "base/error.h"

namespace ruddle {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

// The patterns are written for Oniguruma, whose \s is Unicode's White_Space. PCRE2's adds U+180E.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string result;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view piece = pattern.substr(i, pattern[i] == '\\' ? 2 : 1);
    result += piece == "\\s" ? "\\p{White_Space}" : piece == "\\S" ? "\\P{White_Space}" : piece;
    i += piece.size() - 1;
  }
  return result;
}

}  // namespace

class WordSplitter::Pattern {
 public:
  explicit Pattern(std::string_view pattern) {
    const std::string source = with_unicode_spaces(pattern);
    int error = 0;
    PCRE2_SIZE error_offset = 0;
    code_.reset(pcre2_compile(code_units(source), source.size(), PCRE2_UTF | PCRE2_UCP, &error, &error_offset,
                              nullptr));
    if (!code_) fail("PCRE2 can't compile a pre-tokenizer (error {}); install PCRE2 10.40 or later", error);
    // Where the system forbids generated code this fails, and matching is only slower.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
    // One word may be millions of characters long.
    pcre2_set_match_limit(context_.get(), UINT32_MAX);
  }

  void split(std::string_view text, pcre2_match_data* match, const OnWord& on_word) const {
    size_t done = 0;
    while (done < text.size() && find(text, done, match)) {
      // `on_word` may use `match` again.
      const size_t begin = pcre2_get_ovector_pointer(match)[0], end = pcre2_get_ovector_pointer(match)[1];
      if (begin > done) on_word(text.substr(done, begin - done));
      on_word(text.substr(begin, end - begin));
      done = end;
    }
    if (done < text.size()) on_word(text.substr(done));
  }

 private:
  bool find(std::string_view text, size_t start, pcre2_match_data* match) const {
    const int result = pcre2_match(code_.get(), code_units(text), text.size(), start,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match, context_.get());
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
      fail("cannot split {} bytes of text into words (PCRE2 error {}); use a shorter text", text.size(),
           result);
    }
    return result >= 0;
  }

  Owned<pcre2_code> code_{nullptr, pcre2_code_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

WordSplitter::WordSplitter(std::span<const std::string_view> patterns) {
  for (const std::string_view pattern : patterns) patterns_.push_back(std::make_unique<Pattern>(pattern));
}

WordSplitter::~WordSplitter() = default;

void WordSplitter::split(std::string_view text, const OnWord& on_word) const {
  const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto split_from = [&](const auto& self, size_t step, std::string_view part) -> void {
    if (step == patterns_.size()) return on_word(part);
    patterns_[step]->split(part, match.get(), [&](std::string_view word) { self(self, step + 1, word); });
  };
  if (!text.empty()) split_from(split_from, 0, text);
}

}  // namespace ruddle
