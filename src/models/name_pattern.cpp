#include "models/name_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/printable.h"

namespace ruddle {
namespace {

// Names are short, so a sound pattern takes a few hundred steps.
constexpr uint32_t kMaxMatchSteps = 100'000;

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string error_text(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

struct NamePattern::Compiled {
  Owned<pcre2_code> code{nullptr, pcre2_code_free};
  Owned<pcre2_match_context> limits{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_match_data> match{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
};

NamePattern::NamePattern(std::string_view source, std::string origin)
    : source_(source), origin_(std::move(origin)) {
  auto compiled = std::make_shared<Compiled>();
  int error = 0;
  PCRE2_SIZE offset = 0;
  compiled->code.reset(pcre2_compile(code_units(source_), source_.size(), 0, &error, &offset, nullptr));
  if (!compiled->code) {
    fail("{}: \"{}\" is not a regular expression ({}); correct it near character {}", origin_,
         printable(source_), error_text(error), std::min(offset + 1, source_.size()));
  }
  pcre2_set_match_limit(compiled->limits.get(), kMaxMatchSteps);
  compiled_ = std::move(compiled);
}

bool NamePattern::found_in(std::string_view name) const {
  const int result = pcre2_match(compiled_->code.get(), code_units(name), name.size(), 0, 0,
                                 compiled_->match.get(), compiled_->limits.get());
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
    fail("{}: \"{}\" takes too long on \"{}\" ({}); write it without repeats inside repeats", origin_,
         printable(source_), name, error_text(result));
  }
  return result >= 0;
}

}  // namespace ruddle
