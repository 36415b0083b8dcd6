#include "text/grammar/mask_cache.h"

#include <algorithm>

namespace ruddle::grammar {
namespace {

constexpr size_t kBytesPerMapEntry = 96;
constexpr size_t kWordsPerStep = 32;

void sort_distinct(std::vector<StateId>& states) {
  std::ranges::sort(states);
  states.erase(std::unique(states.begin(), states.end()), states.end());
}

void set_range(TokenMask& mask, TokenId first, TokenId last) {
  for (TokenId word = first / 32; word <= last / 32; ++word) {
    mask[word] |=
        (word == first / 32 ? ~0U << first % 32 : ~0U) & (word == last / 32 ? ~0U >> (31 - last % 32) : ~0U);
  }
}

}  // namespace

MaskCache::MaskCache(const Network& network, const Analysis& analysis, const TokenIndex& index)
    : network_(network), analysis_(analysis), index_(index), states_(network, analysis, index.longest_token) {
  if (!network.reserved.ranges.empty()) reserved_ = members(network.reserved);
}

TokenMask MaskCache::mask(StateId state) {
  state = states_.near_view(state);
  if (const auto known = masks_.find(state); known != masks_.end()) {
    const auto& [words, places] = known->second;
    if (places.size() < words.size()) return words;
    TokenMask mask(index_.everything.size());
    for (size_t i = 0; i < words.size(); ++i) mask[places[i]] = words[i];
    return mask;
  }

  TokenMask mask = find_mask(state);
  StoredMask& stored = masks_[state];
  if (2 * std::ranges::count(mask, 0U) < std::ssize(mask)) {
    stored.words = mask;
  } else {
    for (uint32_t place = 0; place < mask.size(); ++place) {
      if (mask[place] == 0) continue;
      stored.words.push_back(mask[place]);
      stored.places.push_back(place);
    }
  }
  bytes_ += kBytesPerMapEntry + (stored.words.capacity() + stored.places.capacity()) * sizeof(uint32_t);
  return mask;
}

StateId MaskCache::after(StateId state, TokenId token) {
  const std::string_view bytes = index_.bytes(token);
  bool is_text = !bytes.empty() && (reserved_.empty() || (reserved_[token / 32] >> token % 32 & 1) == 0);
  std::vector<StateId> targets;
  for (const auto [id, target] : states_.moves(state)) {
    const Node& node = network_.nodes[id];
    if (node.kind != Node::Kind::kTokens) continue;
    const TokenSet& set = network_.token_sets[node.first];
    if (set.lists(token) == set.negated || (set.only_textless && !bytes.empty())) continue;
    targets.push_back(target);
    is_text = is_text && !set.overrides_text;
  }
  if (is_text) {
    for (const char byte : bytes) state = states_.next(state, byte);
    if (state != kDead) targets.push_back(state);
  }
  return states_.unite(std::move(targets));
}

TokenMask MaskCache::find_mask(StateId state) {
  const PlainReach reach = plain_reach(state);
  TokenMask mask = index_.plain_up_to[reach.chars];
  if (reach.has_longer) walk(index_.plain_trie, state, reach.chars, mask);
  walk(index_.other_trie, state, 0, mask);
  for (size_t word = 0; word < reserved_.size(); ++word) mask[word] &= ~reserved_[word];

  for (const StateTable::Move move : states_.moves(state)) {
    const Node& node = network_.nodes[move.node];
    if (node.kind != Node::Kind::kTokens) continue;
    const TokenMask more = members(network_.token_sets[node.first]);
    for (size_t word = 0; word < mask.size(); ++word) mask[word] |= more[word];
  }
  return mask;
}

MaskCache::PlainReach MaskCache::plain_reach(StateId state) {
  constexpr size_t kWidestLevel = 64;  // Beyond that, walking the trie is quicker.
  std::vector<StateId> level = {state}, next;
  for (int chars = 0; chars < TokenIndex::kMostPlainChars; ++chars) {
    next.clear();
    for (const StateId from : level) {
      const std::vector<StateId>& targets = after_plain_char(from);
      next.insert(next.end(), targets.begin(), targets.end());
    }
    sort_distinct(next);
    if (next.front() == kDead || next.size() > kWidestLevel) return {chars, next.back() != kDead};
    if (std::ranges::includes(level, next)) break;
    level.swap(next);
  }
  return {TokenIndex::kMostPlainChars, false};
}

const std::vector<StateId>& MaskCache::after_plain_char(StateId state) {
  if (const auto known = after_plain_char_.find(state); known != after_plain_char_.end())
    return known->second;
  std::vector<StateId> targets, reached, next;
  for (const std::vector<ByteRange>& spelling : index_.plain_spellings) {
    reached = {state};
    for (const auto [first, last] : spelling) {
      next.clear();
      for (const StateId from : reached) {
        for (int byte = first; byte <= last; ++byte) {
          if (byte > first && analysis_.byte_class[byte] == analysis_.byte_class[byte - 1]) continue;
          const StateId target = states_.next(from, byte);
          if (next.empty() || next.back() != target) next.push_back(target);
        }
      }
      sort_distinct(next);
      reached.swap(next);
    }
    targets.insert(targets.end(), reached.begin(), reached.end());
  }
  sort_distinct(targets);
  bytes_ += kBytesPerMapEntry + targets.size() * sizeof(StateId);
  return after_plain_char_[state] = targets;
}

// Plain tokens of up to `known_chars` are in the mask already.
void MaskCache::walk(const std::vector<TrieNode>& trie, StateId state, int known_chars, TokenMask& mask) {
  std::vector<StateId> path(index_.longest_token + 1);
  path[0] = state;
  for (size_t at = 0; at < trie.size();) {
    const TrieNode& node = trie[at];
    const StateId target = node.most_chars <= known_chars ? kDead : states_.next(path[node.depth], node.byte);
    if (target == kDead) {
      at = node.skip;
      continue;
    }
    path[node.depth + 1] = target;
    if (const auto token = static_cast<uint32_t>(node.token); node.token >= 0)
      mask[token / 32] |= 1U << token % 32;
    ++at;
  }
}

TokenMask MaskCache::members(const TokenSet& set) {
  TokenMask mask(index_.everything.size());
  states_.budget().spend(mask.size() / kWordsPerStep);
  for (const auto& [first, last] : set.ranges) {
    states_.budget().spend(1 + (last - first) / 32 / kWordsPerStep);
    set_range(mask, first, last);
  }
  const TokenMask& candidates = set.only_textless ? index_.textless : index_.everything;
  for (size_t word = 0; word < mask.size(); ++word)
    mask[word] = (set.negated ? ~mask[word] : mask[word]) & candidates[word];
  return mask;
}

}  // namespace ruddle::grammar
