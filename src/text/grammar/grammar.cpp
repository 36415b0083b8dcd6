#include "text/grammar/grammar.h"

#include <algorithm>
#include <mutex>

#include "text/grammar/mask_cache.h"
#include "text/tokenizer.h"

namespace ruddle {

using grammar::kDead;
using grammar::MaskCache;
using grammar::NodeId;
using grammar::StateId;

class Grammar {
 public:
  Grammar(const grammar::Rules& rules, NodeId root, std::shared_ptr<const grammar::TokenIndex> index)
      : network_(rules.network()), analysis_(rules), root_(root), index_(std::move(index)) {
    if (!analysis_.can_match[root])
      fail(
          "the grammar or schema can match no output at all; look for a contradiction or an endless "
          "recursion");
    for (const grammar::TokenSet& set : network_.token_sets) check_ids(set);
    check_ids(network_.reserved);
  }

  bool is(const grammar::Rules& rules, NodeId root) const {
    return root == root_ && rules.network() == network_;
  }
  const grammar::TokenIndex& index() const { return *index_; }

  // Returns act(cache), with `place` in that cache. A full cache is dropped, and each matcher then brings its
  // state over to the new one.
  template <class Act>
  auto at(grammar::Place& place, Act act) const {
    const std::scoped_lock lock(mutex_);
    if (!cache_ || cache_->bytes() > grammar::kCacheBytesPerGrammar)
      cache_ = std::make_shared<MaskCache>(network_, analysis_, *index_);
    grammar::StateTable& states = cache_->states();
    states.budget().steps = place.steps;
    if (place.cache != cache_) {
      place.state = place.cache ? states.copy_from(place.cache->states(), place.state) : states.start(root_);
      place.cache = cache_;
    }
    auto result = act(*cache_);
    place.steps = states.budget().steps;
    return result;
  }

  // A grammar may also spell out the end token that it ends with.
  bool allows_end_token(MaskCache& cache, StateId state, TokenId token) const {
    if (cache.states().may_end(state)) return true;
    const auto names_it = [&](const grammar::TokenSet& set) { return !set.negated && set.lists(token); };
    return std::ranges::any_of(network_.token_sets, names_it) &&
           cache.states().may_end(cache.after(state, token));
  }

 private:
  void check_ids(const grammar::TokenSet& set) const {
    for (const auto& [first, last] : set.ranges) {
      if (first < 0 || last >= index_->size()) {
        fail("the grammar names token id {}; use ids from 0 to {}", first < 0 ? first : last,
             index_->size() - 1);
      }
    }
  }

  grammar::Network network_;
  grammar::Analysis analysis_;
  NodeId root_;
  std::shared_ptr<const grammar::TokenIndex> index_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<MaskCache> cache_;
};

struct GrammarCompiler::Shared {
  const Tokenizer& tokenizer;
  std::mutex mutex;
  std::shared_ptr<const grammar::TokenIndex> index;
  std::vector<std::shared_ptr<const Grammar>> recent;  // The latest first.

  std::shared_ptr<const Grammar> compile(const grammar::Rules& rules, NodeId root) {
    const std::scoped_lock lock(mutex);
    if (!index) index = std::make_shared<grammar::TokenIndex>(tokenizer);
    const auto known = std::ranges::find_if(recent, [&](const auto& each) { return each->is(rules, root); });
    if (known != recent.end()) {
      std::rotate(recent.begin(), known, known + 1);
    } else {
      recent.insert(recent.begin(), std::make_shared<Grammar>(rules, root, index));
      if (recent.size() > grammar::kKeptGrammars) recent.pop_back();
    }
    return recent.front();
  }
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer) : shared_(new Shared{tokenizer}) {}
GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<const Grammar> GrammarCompiler::from_gbnf(std::string_view text) const {
  GrammarBuilder builder;
  return compile(builder, builder.gbnf(text, &shared_->tokenizer));
}

std::shared_ptr<const Grammar> GrammarCompiler::from_json_schema(std::string_view schema,
                                                                 SchemaMode mode) const {
  GrammarBuilder builder;
  return compile(builder, builder.json(schema, mode));
}

std::shared_ptr<const Grammar> GrammarCompiler::any_json_object() const {
  GrammarBuilder builder;
  return compile(builder, builder.any_json_object());
}

std::shared_ptr<const Grammar> GrammarCompiler::compile(const GrammarBuilder& builder,
                                                        GrammarPart root) const {
  return shared_->compile(builder.rules(), static_cast<NodeId>(root));
}

GrammarMatcher::GrammarMatcher(std::shared_ptr<const Grammar> grammar, std::vector<TokenId> end_tokens)
    : grammar_(std::move(grammar)),
      end_tokens_(std::move(end_tokens)),
      place_{.steps = grammar::kMostMatchSteps} {
  std::erase_if(end_tokens_, [&](TokenId token) { return token < 0 || token >= grammar_->index().size(); });
}

std::vector<uint32_t> GrammarMatcher::token_mask() {
  grammar::TokenMask mask = grammar_->at(place_, [&](MaskCache& cache) {
    grammar::TokenMask allowed = cache.mask(place_.state);
    for (const TokenId token : end_tokens_)
      grammar::set_bit(allowed, token, grammar_->allows_end_token(cache, place_.state, token));
    return allowed;
  });
  if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) {
    fail("no token of this model's vocabulary can continue the grammar; change the grammar");
  }
  if (mask == grammar_->index().everything) mask.clear();
  return mask;
}

bool GrammarMatcher::accept(TokenId token) {
  if (token < 0 || token >= grammar_->index().size()) return false;
  place_.steps = std::min(place_.steps + grammar::kMatchStepsPerToken, grammar::kMostMatchSteps);
  return grammar_->at(place_, [&](MaskCache& cache) {
    if (std::ranges::count(end_tokens_, token) > 0)
      return grammar_->allows_end_token(cache, place_.state, token);
    const StateId next = cache.after(place_.state, token);
    if (next != kDead) place_.state = next;
    return next != kDead;
  });
}

bool GrammarMatcher::may_end() {
  return grammar_->at(place_, [&](MaskCache& cache) { return cache.states().may_end(place_.state); });
}

bool GrammarMatcher::must_end() {
  return grammar_->at(place_, [&](MaskCache& cache) { return cache.states().moves(place_.state).empty(); });
}

}  // namespace ruddle
