// A context-free grammar over bytes and whole tokens, as a graph of small nodes.
#pragma once

#include <bitset>
#include <cstdint>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/grammar/char_set.h"
#include "text/grammar/id_table.h"
#include "text/grammar/limits.h"
#include "text/vocabulary.h"

namespace ruddle::grammar {

using NodeId = uint32_t;
using ByteSet = std::bitset<256>;

inline constexpr NodeId kEmpty = 0;  // Matches the empty text.
inline constexpr NodeId kNever = 1;  // Matches nothing.
inline constexpr uint32_t kUnbounded = std::numeric_limits<uint32_t>::max();

// What is left of a count's bound once `used` are taken.
constexpr uint32_t remaining(uint32_t bound, uint32_t used) {
  return bound == kUnbounded ? bound : bound - (used < bound ? used : bound);
}

struct Counts {
  uint32_t least = 0;
  uint32_t most = kUnbounded;

  Counts after(uint32_t used) const { return {remaining(least, used), remaining(most, used)}; }
  bool contains(size_t count) const { return count >= least && count <= most; }
  auto operator<=>(const Counts&) const = default;
};

struct Node {
  enum class Kind : uint32_t {
    kEmptyText,
    kNoText,
    kBytes,     // One byte of byte_sets[first].
    kTokens,    // One token of token_sets[first].
    kSequence,  // first, then second.
    kChoice,    // first or second.
    kFallback,  // first, unless that can match nothing at all; then second.
    kRule,      // first. The only node that can close a cycle.
    kRepeat,    // first, `counts` times.
    kWalk,      // `counts` edges through automata[first].
  };
  Kind kind;
  uint32_t first = 0;
  uint32_t second = 0;
  Counts counts;
  bool operator==(const Node&) const = default;
};

struct TokenSet {
  std::vector<std::pair<TokenId, TokenId>> ranges;  // Inclusive.
  bool negated = false;
  bool only_textless = false;   // Leaves out every token that stands for bytes.
  bool overrides_text = false;  // Where a member matches, it isn't read as text as well.

  bool lists(TokenId token) const;
  bool operator==(const TokenSet&) const = default;
};

// State 0 starts. Every label matches something, never the empty text, and every state leads to an end.
struct WalkState {
  struct Edge {
    NodeId label;
    uint32_t target;
    bool operator==(const Edge&) const = default;
  };
  std::vector<Edge> edges;
  bool ends = false;
  Counts to_end;  // The edges on the shortest and the longest way there.
  bool operator==(const WalkState&) const = default;
};

struct Network {
  std::vector<Node> nodes;
  std::vector<ByteSet> byte_sets;
  std::vector<TokenSet> token_sets;
  std::vector<std::vector<WalkState>> automata;
  TokenSet reserved;  // Never read as text.
  bool operator==(const Network&) const = default;
};

// Builds a Network in which equal nodes are one. Any call may throw TooLarge.
class Rules {
 public:
  Rules();

  NodeId bytes(const ByteSet& set);
  NodeId byte_range(uint8_t first, uint8_t last);
  NodeId literal(std::string_view text);
  // A choice that reads shared beginnings once, so that thousands of texts are cheap to follow.
  NodeId literals(std::vector<std::string> texts);
  NodeId chars(const CharSet& set);
  NodeId tokens(TokenSet set);
  NodeId sequence(const std::vector<NodeId>& parts);
  NodeId choice(const std::vector<NodeId>& parts);
  NodeId fallback(NodeId preferred, NodeId otherwise);
  NodeId repeat(NodeId body, Counts counts = {});
  NodeId optional(NodeId body) { return repeat(body, {0, 1}); }
  // Whatever counts lie between a state's shortest and longest way must be reachable from it.
  NodeId walk(std::vector<WalkState> states, Counts counts);
  // Matches nothing until it is defined. The name is for messages.
  NodeId declare(std::string_view name = "");
  void define(NodeId rule, NodeId body);
  void reserve(const TokenSet& set);

  // Calls make() only the first time that `key` is asked for.
  template <class Make>
  NodeId once(const std::string& key, Make make) {
    if (const auto found = made_.find(key); found != made_.end()) return found->second;
    const NodeId node = make();
    return made_[key] = node;
  }

  const Network& network() const { return network_; }
  std::string_view name_of(NodeId rule) const;
  Budget& budget() { return budget_; }

 private:
  NodeId add(const Node& node);
  NodeId endings(std::span<const std::string> sorted, size_t offset);
  NodeId then(NodeId first, NodeId second);

  Network network_;
  IdTable node_ids_;
  std::unordered_map<ByteSet, NodeId> byte_nodes_;
  std::map<std::string, NodeId> made_;
  std::map<NodeId, std::string> names_;
  Budget budget_;
};

}  // namespace ruddle::grammar
