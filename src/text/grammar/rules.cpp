#include "text/grammar/rules.h"

#include <algorithm>
#include <ranges>

namespace ruddle::grammar {
namespace {

using Kind = Node::Kind;

constexpr size_t kStepsPerNode = 6;

}  // namespace

bool TokenSet::lists(TokenId token) const {
  return std::ranges::any_of(ranges,
                             [&](auto range) { return token >= range.first && token <= range.second; });
}

Rules::Rules()
    : budget_{kMostCompileSteps,
              "the grammar is too large: compiling it passes the limit of 8 million steps; simplify it"} {
  network_.nodes = {{Kind::kEmptyText}, {Kind::kNoText}};
}

NodeId Rules::add(const Node& node) {
  budget_.spend(kStepsPerNode);
  const uint64_t hash = mix_hash(mix_hash(static_cast<uint64_t>(node.kind) << 56, node.first, node.second),
                                 node.counts.least, node.counts.most);
  std::vector<Node>& nodes = network_.nodes;
  const NodeId id =
      node_ids_.find_or_add(hash, nodes.size(), [&](NodeId other) { return nodes[other] == node; });
  if (id == nodes.size()) nodes.push_back(node);
  return id;
}

NodeId Rules::bytes(const ByteSet& set) {
  if (set.none()) return kNever;
  if (const auto found = byte_nodes_.find(set); found != byte_nodes_.end()) return found->second;
  budget_.spend(set.size());  // For sorting the bytes into classes.
  network_.byte_sets.push_back(set);
  const NodeId node = add({Kind::kBytes, static_cast<uint32_t>(network_.byte_sets.size() - 1)});
  return byte_nodes_[set] = node;
}

NodeId Rules::byte_range(uint8_t first, uint8_t last) {
  ByteSet set;
  for (int byte = first; byte <= last; ++byte) set.set(byte);
  return bytes(set);
}

NodeId Rules::literal(std::string_view text) {
  NodeId node = kEmpty;
  for (const char byte : std::views::reverse(text)) node = then(byte_range(byte, byte), node);
  return node;
}

NodeId Rules::literals(std::vector<std::string> texts) {
  std::ranges::sort(texts);
  return endings(texts, 0);
}

// The texts agree before `offset`.
NodeId Rules::endings(std::span<const std::string> sorted, size_t offset) {
  budget_.spend(sorted.size());
  std::vector<NodeId> options;
  for (size_t first = 0, end = 1; first < sorted.size(); first = end++) {
    const std::string_view rest = std::string_view(sorted[first]).substr(offset);
    while (!rest.empty() && end < sorted.size() && sorted[end][offset] == rest[0]) ++end;
    const std::string_view last = std::string_view(sorted[end - 1]).substr(offset);
    const size_t shared = std::ranges::mismatch(rest, last).in1 - rest.begin();
    const NodeId after = rest == last ? kEmpty : endings(sorted.subspan(first, end - first), offset + shared);
    options.push_back(then(literal(rest.substr(0, shared)), after));
  }
  return choice(options);
}

NodeId Rules::chars(const CharSet& set) {
  // Spellings that end alike share their first byte's set.
  std::map<NodeId, ByteSet> leads_by_rest;
  for (const std::vector<ByteRange>& spelling : utf8_spellings(set)) {
    NodeId rest = kEmpty;
    for (size_t i = spelling.size() - 1; i > 0; --i)
      rest = then(byte_range(spelling[i].first, spelling[i].last), rest);
    ByteSet& leads = leads_by_rest[rest];
    for (int byte = spelling[0].first; byte <= spelling[0].last; ++byte) leads.set(byte);
    budget_.spend(kStepsPerNode);
  }
  std::vector<NodeId> options;
  options.reserve(leads_by_rest.size());
  for (const auto& [rest, leads] : leads_by_rest) options.push_back(then(bytes(leads), rest));
  return choice(options);
}

NodeId Rules::tokens(TokenSet set) {
  network_.token_sets.push_back(std::move(set));
  return add({Kind::kTokens, static_cast<uint32_t>(network_.token_sets.size() - 1)});
}

NodeId Rules::then(NodeId first, NodeId second) {
  if (first == kNever || second == kNever) return kNever;
  if (first == kEmpty || second == kEmpty) return first == kEmpty ? second : first;
  return add({Kind::kSequence, first, second});
}

NodeId Rules::sequence(const std::vector<NodeId>& parts) {
  NodeId node = kEmpty;
  for (const NodeId part : std::views::reverse(parts)) node = then(part, node);
  return node;
}

NodeId Rules::choice(const std::vector<NodeId>& parts) {
  NodeId node = kNever;
  for (const NodeId part : parts) {
    if (part != kNever && part != node) node = node == kNever ? part : add({Kind::kChoice, part, node});
  }
  return node;
}

NodeId Rules::fallback(NodeId preferred, NodeId otherwise) {
  return add({Kind::kFallback, preferred, otherwise});
}

NodeId Rules::repeat(NodeId body, Counts counts) {
  if (counts.least > counts.most) return kNever;
  if (body == kNever) return counts.least == 0 ? kEmpty : kNever;
  if (body == kEmpty || counts.most == 0) return kEmpty;
  return counts == Counts{1, 1} ? body : add({Kind::kRepeat, body, 0, counts});
}

NodeId Rules::walk(std::vector<WalkState> states, Counts counts) {
  if (states.empty() ||
      std::max(counts.least, states[0].to_end.least) > std::min(counts.most, states[0].to_end.most))
    return kNever;
  network_.automata.push_back(std::move(states));
  return add({Kind::kWalk, static_cast<uint32_t>(network_.automata.size() - 1), 0, counts});
}

NodeId Rules::declare(std::string_view name) {
  budget_.spend(kStepsPerNode);
  const auto rule = static_cast<NodeId>(network_.nodes.size());
  network_.nodes.push_back({Kind::kRule, kNever});
  if (!name.empty()) names_[rule] = name;
  return rule;
}

void Rules::define(NodeId rule, NodeId body) {
  RUDDLE_INVARIANT(network_.nodes.at(rule).kind == Kind::kRule);
  network_.nodes[rule].first = body;
}

void Rules::reserve(const TokenSet& set) {
  network_.reserved.ranges.insert(network_.reserved.ranges.end(), set.ranges.begin(), set.ranges.end());
}

std::string_view Rules::name_of(NodeId rule) const {
  const auto found = names_.find(rule);
  return found == names_.end() ? std::string_view() : found->second;
}

}  // namespace ruddle::grammar
