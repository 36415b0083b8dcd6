// Nothing here recurses, as a grammar's graph can be as deep as it is large.
#include "text/grammar/analysis.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

namespace ruddle::grammar {
namespace {

using Kind = Node::Kind;

int child_count(const Node& node) {
  if (node.kind == Kind::kSequence || node.kind == Kind::kChoice || node.kind == Kind::kFallback) return 2;
  return node.kind == Kind::kRule || node.kind == Kind::kRepeat ? 1 : 0;
}

NodeId child(const Node& node, int index) { return index == 0 ? node.first : node.second; }

// The fewest nodes such that it has the seeds, a sequence if it has both children, and any other node if
// it has one.
template <class IsSeed>
std::vector<bool> closure(const std::vector<Node>& nodes, IsSeed is_seed) {
  // Slot 2n + i stands for node n's use of its child i; the uses of one child are linked.
  constexpr uint32_t kNoUse = ~0U;
  std::vector<uint32_t> first_use(nodes.size(), kNoUse), next_use(2 * nodes.size());
  std::vector<bool> has(nodes.size());
  std::vector<NodeId> news;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    for (int i = 0; i < child_count(nodes[id]); ++i)
      next_use[2 * id + i] = std::exchange(first_use[child(nodes[id], i)], 2 * id + i);
    has[id] = is_seed(nodes[id]);
    if (has[id]) news.push_back(id);
  }
  while (!news.empty()) {
    const NodeId id = news.back();
    news.pop_back();
    for (uint32_t use = first_use[id]; use != kNoUse; use = next_use[use]) {
      const Node& user = nodes[use / 2];
      if (has[use / 2] || (user.kind == Kind::kSequence && !(has[user.first] && has[user.second]))) continue;
      has[use / 2] = true;
      news.push_back(use / 2);
    }
  }
  return has;
}

// The node's `index`-th possible beginning, or nothing past the last.
std::optional<NodeId> beginning(const Network& network, const Analysis& analysis, NodeId id, size_t index) {
  const Node& node = network.nodes[id];
  if (node.kind == Kind::kWalk) {
    const auto& edges = network.automata[node.first][0].edges;
    return index < edges.size() ? std::optional(edges[index].label) : std::nullopt;
  }
  const size_t count =
      node.kind == Kind::kSequence && !analysis.can_be_empty[node.first] ? 1 : child_count(node);
  return index < count ? std::optional(child(node, static_cast<int>(index))) : std::nullopt;
}

void rank_nodes(const Rules& rules, Analysis& analysis) {
  const size_t count = rules.network().nodes.size();
  constexpr uint32_t kUnseen = ~0U, kOnPath = kUnseen - 1;
  analysis.rank.assign(count, kUnseen);
  std::vector<std::pair<NodeId, size_t>> path;  // Each with the number of beginnings it has tried.
  const auto enter = [&](NodeId id) {
    if (analysis.rank[id] == kOnPath) {
      const auto named = std::ranges::find_if(std::views::reverse(path),
                                              [&](auto step) { return !rules.name_of(step.first).empty(); });
      fail(
          "the grammar's rule '{}' is left-recursive: it can begin with itself; write a ::= a x | y as a ::= "
          "y x*",
          named == path.rend() ? "" : rules.name_of(named->first));
    }
    if (analysis.rank[id] != kUnseen) return;
    analysis.rank[id] = kOnPath;
    path.emplace_back(id, 0);
  };
  for (NodeId start = 0; start < count; ++start) {
    enter(start);
    while (!path.empty()) {
      const NodeId id = path.back().first;
      if (const auto next = beginning(rules.network(), analysis, id, path.back().second++)) {
        enter(*next);
        continue;
      }
      analysis.rank[id] = static_cast<uint32_t>(analysis.by_rank.size());
      analysis.by_rank.push_back(id);
      path.pop_back();
    }
  }
}

void classify_bytes(const std::vector<ByteSet>& sets, Analysis& analysis) {
  for (const ByteSet& set : sets) {
    std::array<int, 512> halves;  // Of each class: outside the set, inside it.
    halves.fill(-1);
    analysis.byte_classes = 0;
    for (int byte = 0; byte < 256; ++byte) {
      int& half = halves[2 * analysis.byte_class[byte] + (set[byte] ? 1 : 0)];
      if (half < 0) half = analysis.byte_classes++;
      analysis.byte_class[byte] = static_cast<uint8_t>(half);
    }
  }
}

}  // namespace

Analysis::Analysis(const Rules& rules) {
  const Network& network = rules.network();
  const auto is_skippable = [](const Node& node) {
    return node.kind == Kind::kEmptyText || (node.kind == Kind::kRepeat && node.counts.least == 0);
  };
  can_match = closure(network.nodes, [&](const Node& node) {
    return is_skippable(node) || node.kind == Kind::kBytes || node.kind == Kind::kTokens ||
           node.kind == Kind::kWalk;
  });
  can_be_empty = closure(network.nodes, [&](const Node& node) {
    return is_skippable(node) ||
           (node.kind == Kind::kWalk && node.counts.least == 0 && network.automata[node.first][0].ends);
  });
  rank_nodes(rules, *this);
  classify_bytes(network.byte_sets, *this);
}

}  // namespace ruddle::grammar
