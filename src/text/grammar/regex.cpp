#include "text/grammar/regex.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>

#include "text/unicode.h"

namespace ruddle::grammar {
namespace {

using Kind = Regex::Kind;
using Ranges = std::vector<CharSet::Range>;

constexpr size_t kStepsPerPart = 16;

const CharSet kDigits = CharSet::of('0', '9');
const CharSet kWordChars({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
const CharSet kAlphanumerics = kWordChars.without(CharSet::of('_'));
const CharSet kLineBreaks({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}});
const CharSet kSpaces({{'\t', '\r'},
                       {' ', ' '},
                       {0xA0, 0xA0},
                       {0x1680, 0x1680},
                       {0x2000, 0x200A},
                       {0x2028, 0x2029},
                       {0x202F, 0x202F},
                       {0x205F, 0x205F},
                       {0x3000, 0x3000},
                       {0xFEFF, 0xFEFF}});

Regex wrap(Kind kind, Regex part, Counts counts = {}) {
  Regex whole = {.kind = kind, .counts = counts};
  whole.parts.push_back(std::move(part));
  return whole;
}

class RegexParser {
 public:
  RegexParser(std::string_view text, Budget& budget) : rest_(text), budget_(budget) {}

  Regex parse() {
    Regex regex = alternatives(0);
    if (!rest_.empty()) throw Unsupported("it has a ) that closes nothing");
    return regex;
  }

 private:
  bool take(std::string_view expected) {
    const bool found = rest_.starts_with(expected);
    if (found) rest_.remove_prefix(expected.size());
    return found;
  }

  char32_t take_char() {
    if (rest_.empty()) throw Unsupported("it ends too early");
    const Utf8Char next = read_utf8(rest_, 0);
    rest_.remove_prefix(next.size);
    return next.code;
  }

  std::optional<uint32_t> take_number(int base, size_t most_digits) {
    uint32_t value = 0;
    const char* first = rest_.data();
    const auto [end, error] =
        std::from_chars(first, first + std::min(most_digits, rest_.size()), value, base);
    if (error == std::errc::result_out_of_range) throw Unsupported("it has a number that is too large");
    if (error != std::errc()) return std::nullopt;
    rest_.remove_prefix(end - first);
    return value;
  }

  Regex alternatives(int depth) {
    if (depth > kMostNesting) throw Unsupported("its groups nest too deeply");
    Regex choice = {Kind::kChoice};
    do {
      Regex& sequence = choice.parts.emplace_back();
      budget_.spend(kStepsPerPart);
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        budget_.spend(kStepsPerPart);
        Regex part = atom(depth);
        if (const std::optional<Counts> counts = quantifier()) {
          take("?");  // Laziness doesn't change which texts match.
          part = wrap(Kind::kRepeat, std::move(part), *counts);
        }
        sequence.parts.push_back(std::move(part));
      }
    } while (take("|"));
    return std::move(choice.parts.size() == 1 ? choice.parts[0] : choice);
  }

  std::optional<Counts> quantifier() {
    if (take("*")) return Counts{};
    if (take("+")) return Counts{1, kUnbounded};
    if (take("?")) return Counts{0, 1};
    const std::string_view before = rest_;
    if (!take("{")) return std::nullopt;
    const std::optional<uint32_t> least = take_number(10, rest_.size());
    const std::optional<uint32_t> most = take(",") ? take_number(10, rest_.size()) : least;
    if ((!least && !most) || !take("}")) {
      rest_ = before;  // Then the brace is text.
      return std::nullopt;
    }
    if (!least || *least > most.value_or(kUnbounded - 1)) throw Unsupported("it has an invalid {m,n}");
    return Counts{*least, most.value_or(kUnbounded)};
  }

  Regex atom(int depth) {
    if (quantifier()) throw Unsupported("it has a quantifier with nothing to repeat");
    if (take("^")) return {Kind::kStart};
    if (take("$")) return {Kind::kEnd};
    if (take(".")) return Regex::of(kLineBreaks.complement());
    if (take("[")) return Regex::of(char_class());
    if (take("(")) return group(depth);
    return Regex::of(CharSet(take("\\") ? escape() : single(take_char())));
  }

  Regex group(int depth) {
    const Kind kind = take("?=") ? Kind::kAhead : take("?!") ? Kind::kNotAhead : Kind::kSequence;
    if (kind == Kind::kSequence) {
      if (take("?<=") || take("?<!")) throw Unsupported("it has a lookbehind");
      if (take("?<") || take("?P<")) {
        while (take_char() != '>') continue;
      } else if (!take("?:") && take("?")) {
        throw Unsupported("it has inline flags");
      }
    }
    Regex inside = alternatives(depth + 1);
    if (!take(")")) throw Unsupported("it has a ( that is never closed");
    return wrap(kind, std::move(inside));
  }

  static Ranges single(char32_t code) { return {{code, code}}; }
  static bool is_single(const Ranges& ranges) {
    return ranges.size() == 1 && ranges[0].first == ranges[0].last;
  }

  CharSet char_class() {
    const auto member = [&] {
      return take("\\b") ? single('\b') : take("\\") ? escape() : single(take_char());
    };
    const bool negated = take("^");
    Ranges ranges;
    while (!take("]")) {
      Ranges own = member();
      if (is_single(own) && !rest_.starts_with("-]") && take("-")) {
        const Ranges last = member();
        if (!is_single(last) || last[0].first < own[0].first)
          throw Unsupported("it has an invalid range of characters");
        own[0].last = last[0].first;
      }
      budget_.spend(own.size());
      ranges.insert(ranges.end(), own.begin(), own.end());
    }
    const CharSet set(std::move(ranges));
    return negated ? set.complement() : set;
  }

  char32_t hexadecimal(size_t digits) {
    const size_t before = rest_.size();
    const std::optional<uint32_t> code = take_number(16, digits);
    if (before - rest_.size() != digits) throw Unsupported("it has an invalid hexadecimal escape");
    return *code;
  }

  char32_t unicode_escape() {
    if (take("{")) {
      const std::optional<uint32_t> code = take_number(16, 6);
      if (!code || *code > CharSet::kLast || !take("}")) throw Unsupported("it has an invalid \\u{...}");
      return *code;
    }
    const char32_t high = hexadecimal(4);
    const std::string_view before = rest_;
    if (high / 0x400 == 0xD800 / 0x400 && take("\\u")) {
      if (const char32_t low = hexadecimal(4); low / 0x400 == 0xDC00 / 0x400)
        return 0x10000 + high % 0x400 * 0x400 + low % 0x400;
    }
    rest_ = before;
    return high;
  }

  Ranges escape() {
    const char32_t letter = take_char();
    for (const auto& [name, set] : {std::pair(U'd', &kDigits), {U'w', &kWordChars}, {U's', &kSpaces}}) {
      if (letter == name) return set->ranges();
      if (letter == name - 'a' + 'A') return set->complement().ranges();
    }
    if (const size_t at = std::u32string_view(U"tnvfr").find(letter); at != std::u32string_view::npos)
      return single('\t' + at);
    if (letter == '0' && (rest_.empty() || !kDigits.contains(rest_[0]))) return single(0);
    if (letter == 'x') return single(hexadecimal(2));
    if (letter == 'u') return single(unicode_escape());
    if (kAlphanumerics.contains(letter))
      throw Unsupported(fmt::format("it has \\{}", static_cast<char>(letter)));
    return single(letter);
  }

  std::string_view rest_;
  Budget& budget_;
};

// Removes the anchors at one end. Where there is none, any text may lie beyond the match.
void extend_to(Kind anchor, Regex& regex) {
  if (regex.kind == anchor) {
    regex = {};
  } else if (regex.kind == Kind::kChoice) {
    for (Regex& part : regex.parts) extend_to(anchor, part);
  } else if (regex.kind == Kind::kSequence && !regex.parts.empty()) {
    extend_to(anchor, anchor == Kind::kStart ? regex.parts.front() : regex.parts.back());
  } else {
    regex = wrap(Kind::kSequence, std::move(regex));
    regex.parts.insert(anchor == Kind::kStart ? regex.parts.begin() : regex.parts.end(), Regex::any_text());
  }
}

void refuse_assertions(const Regex& regex) {
  if (regex.kind == Kind::kStart || regex.kind == Kind::kEnd)
    throw Unsupported("it has ^ or $ in the middle");
  if (regex.kind == Kind::kAhead || regex.kind == Kind::kNotAhead)
    throw Unsupported("it has a lookahead that doesn't follow a leading ^");
  for (const Regex& part : regex.parts) refuse_assertions(part);
}

}  // namespace

Regex Regex::literal(std::string_view text) {
  Regex sequence;
  for (size_t offset = 0; offset < text.size();) {
    const Utf8Char next = read_utf8(text, offset);
    sequence.parts.push_back(of(CharSet::of(next.code)));
    offset += next.size;
  }
  return sequence;
}

Regex Regex::any_text(Counts length) { return wrap(Kind::kRepeat, of(CharSet::all()), length); }

std::vector<TextCondition> parse_pattern(std::string_view pattern, Budget& budget) {
  Regex whole = RegexParser(pattern, budget).parse();
  std::vector<TextCondition> conditions;
  if (whole.kind == Kind::kSequence && !whole.parts.empty() && whole.parts[0].kind == Kind::kStart) {
    for (Regex& part : std::span(whole.parts).subspan(1)) {
      if (part.kind != Kind::kAhead && part.kind != Kind::kNotAhead) break;
      conditions.push_back({std::move(part.parts[0]), part.kind == Kind::kNotAhead});
      part = {};
    }
  }
  extend_to(Kind::kStart, whole);
  conditions.insert(conditions.begin(), {std::move(whole)});
  for (TextCondition& condition : conditions) {
    extend_to(Kind::kEnd, condition.regex);
    refuse_assertions(condition.regex);
  }
  return conditions;
}

}  // namespace ruddle::grammar
