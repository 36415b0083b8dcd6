// Composes a grammar from parts. GBNF, JSON schemas and tool-call formats all come down to these.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/vocabulary.h"

namespace ruddle {

class Tokenizer;

namespace grammar {
class Rules;
}

// Belongs to the builder that made it, and may be used any number of times.
enum class GrammarPart : uint32_t {};

enum class SchemaMode {
  kStrict,   // A keyword that can't be enforced is an Error that names it.
  kLenient,  // Such a keyword is skipped. Only text that isn't JSON is an Error.
};

class GrammarBuilder {
 public:
  using Part = GrammarPart;
  static constexpr uint32_t kUnbounded = std::numeric_limits<uint32_t>::max();

  // What ends free text: `token` if it is set, or else `text`, however tokens split it.
  struct Trigger {
    std::string text;
    std::optional<TokenId> token;
    Part then{};          // Follows the trigger. By default, nothing.
    bool banned = false;  // It may never come, so it ends nothing.
  };
  struct FreeText {
    std::vector<Trigger> triggers;
    bool needs_trigger = true;  // If not, the part may also be over before any trigger came.
    bool allows_control_tokens = true;
  };

  GrammarBuilder();
  GrammarBuilder(GrammarBuilder&&) noexcept;
  GrammarBuilder& operator=(GrammarBuilder&&) noexcept;
  ~GrammarBuilder();

  // These bytes, from any tokens but control tokens.
  Part literal(std::string_view text);
  // This very token, which is the only way to get a control token.
  Part token(TokenId id);
  Part sequence(const std::vector<Part>& parts);
  Part choice(const std::vector<Part>& parts);
  Part repeat(Part part, uint32_t least = 0, uint32_t most = kUnbounded);
  Part optional(Part part) { return repeat(part, 0, 1); }
  // For recursion: a part that can be used before define() says what it is.
  Part declare();
  void define(Part declared, Part definition);

  // The root of a grammar in llama.cpp's notation. Only its token rules need the tokenizer.
  Part gbnf(std::string_view text, const Tokenizer* tokenizer = nullptr);
  // Anything up to and including the first trigger, and then that trigger's part.
  Part free_text(const FreeText& text);
  // Nothing, a space, or one or two line breaks and a bounded indent.
  Part whitespace();

  // A value for each schema in the document that a pointer such as "/properties/city" picks. Their references
  // still resolve against the whole, which is read only once.
  std::vector<Part> json_parts(std::string_view document, SchemaMode mode,
                               const std::vector<std::string>& pointers);
  // A JSON value with no space around it.
  Part json(std::string_view schema, SchemaMode mode) { return json_parts(schema, mode, {""}).front(); }
  // The same in a notation with bare keys in alphabetical order, and with strings that stand unescaped
  // between two `quote`.
  Part unescaped_json(std::string_view schema, SchemaMode mode, Part quote);
  Part any_json_object();
  // One line for each keyword that kLenient has skipped.
  const std::vector<std::string>& skipped_keywords() const { return skipped_keywords_; }

  const grammar::Rules& rules() const { return *rules_; }

 private:
  std::unique_ptr<grammar::Rules> rules_;
  std::vector<std::string> skipped_keywords_;
};

}  // namespace ruddle
