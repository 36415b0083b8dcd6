// Constrained output: compiling a grammar, and following it token by token. See docs/grammars.md.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "text/grammar/builder.h"
#include "text/vocabulary.h"

namespace ruddle {

class Tokenizer;

namespace grammar {
class MaskCache;
struct Place {
  std::shared_ptr<MaskCache> cache;  // None before the first use.
  uint32_t state = 0;
  int64_t steps = 0;  // The work that the matcher may still cause.
};
}  // namespace grammar

// Bound to one vocabulary. It holds the masks found so far, which all its matchers share, on any thread.
class Grammar;

// One for each model, used from any thread. An equal grammar compiled lately is returned again, with its
// masks. Each function fails with an Error that says what is wrong and where.
class GrammarCompiler {
 public:
  // Cheap: the vocabulary is indexed by the first compilation. The tokenizer outlives the compiler.
  explicit GrammarCompiler(const Tokenizer& tokenizer);
  ~GrammarCompiler();

  std::shared_ptr<const Grammar> from_gbnf(std::string_view text) const;
  std::shared_ptr<const Grammar> from_json_schema(std::string_view schema, SchemaMode mode) const;
  std::shared_ptr<const Grammar> any_json_object() const;
  std::shared_ptr<const Grammar> compile(const GrammarBuilder& builder, GrammarPart root) const;

 private:
  struct Shared;
  std::unique_ptr<Shared> shared_;
};

// One reply's place in a grammar. A copy goes on independently. The functions that follow the grammar fail
// with an Error if it needs more work than the limit allows.
class GrammarMatcher {
 public:
  // The end tokens are allowed just where the grammar may end.
  GrammarMatcher(std::shared_ptr<const Grammar> grammar, std::vector<TokenId> end_tokens);

  // As Step::Output::token_mask takes it: empty if every token is allowed. Fails if none is.
  std::vector<uint32_t> token_mask();
  // False, and nothing changes, if the token isn't allowed.
  [[nodiscard]] bool accept(TokenId token);
  bool may_end();
  // Nothing but an end token can follow.
  bool must_end();

 private:
  std::shared_ptr<const Grammar> grammar_;
  std::vector<TokenId> end_tokens_;
  grammar::Place place_;
};

}  // namespace ruddle
