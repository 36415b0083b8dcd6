#pragma once

#include <unordered_map>
#include <vector>

#include "text/grammar/state_table.h"
#include "text/grammar/token_index.h"

namespace ruddle::grammar {

// A StateTable at the level of tokens, with the masks found so far. It knows nothing of end tokens.
class MaskCache {
 public:
  MaskCache(const Network& network, const Analysis& analysis, const TokenIndex& index);

  TokenMask mask(StateId state);
  StateId after(StateId state, TokenId token);

  StateTable& states() { return states_; }
  size_t bytes() const { return states_.bytes() + bytes_; }

 private:
  struct StoredMask {
    std::vector<uint32_t> words;
    std::vector<uint32_t> places;  // Of the words. If there are fewer places than words, it has all words.
  };
  struct PlainReach {
    int chars;        // Every plain text this long is allowed.
    bool has_longer;  // Some longer one may be, too.
  };

  TokenMask find_mask(StateId state);
  PlainReach plain_reach(StateId state);
  const std::vector<StateId>& after_plain_char(StateId state);
  void walk(const std::vector<TrieNode>& trie, StateId state, int known_chars, TokenMask& mask);
  TokenMask members(const TokenSet& set);

  const Network& network_;
  const Analysis& analysis_;
  const TokenIndex& index_;
  StateTable states_;
  TokenMask reserved_;
  std::unordered_map<StateId, StoredMask> masks_;
  std::unordered_map<StateId, std::vector<StateId>> after_plain_char_;
  size_t bytes_ = 0;
};

}  // namespace ruddle::grammar
