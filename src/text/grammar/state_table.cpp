#include "text/grammar/state_table.h"

#include <algorithm>
#include <utility>

namespace ruddle::grammar {

using Kind = Node::Kind;

StateTable::StateTable(const Network& network, const Analysis& analysis, uint32_t horizon)
    : network_(network),
      analysis_(analysis),
      horizon_(horizon),
      budget_{
          kMostMatchSteps,
          "the grammar is too ambiguous: following it passes the limit of work for one token; simplify it"},
      states_(1),
      rows_(1),
      targets_(analysis.byte_classes, kUnknown) {}

StateId StateTable::start(NodeId root) { return push(frame_of(root), push(frame_of(kEmpty), kDead)); }

// What lies below a state always has a smaller id.
StateId StateTable::copy_from(const StateTable& other, StateId state) {
  std::map<StateId, StateId> copies = {{kDead, kDead}, {state, kDead}};
  for (auto at = copies.find(state); at->first != kDead; --at) {
    for (const Stacks& stacks : other.stacks_of(at->first)) copies.emplace(stacks.below, kDead);
  }
  for (auto& [original, copy] : copies) {
    const std::span originals = other.stacks_of(original);
    std::vector<Stacks> stacks(originals.begin(), originals.end());
    for (Stacks& each : stacks) each.below = copies.at(each.below);
    copy = intern(stacks);
  }
  return copies.at(state);
}

bool StateTable::may_end(StateId state) {
  expand(state);
  return states_[state].may_end;
}

std::span<const StateTable::Move> StateTable::moves(StateId state) {
  expand(state);
  return std::span(moves_).subspan(states_[state].first_move, states_[state].moves);
}

size_t StateTable::bytes() const {
  return states_.size() * (sizeof(State) + sizeof(uint32_t)) + stacks_.size() * sizeof(Stacks) +
         moves_.size() * sizeof(Move) + targets_.size() * sizeof(StateId) + state_ids_.bytes() + union_bytes_;
}

std::span<const StateTable::Stacks> StateTable::stacks_of(StateId state) const {
  return std::span(stacks_).subspan(states_[state].first_stacks, states_[state].stacks);
}

StateId StateTable::intern(std::span<const Stacks> stacks) {
  if (stacks.empty()) return kDead;
  budget_.spend(1 + stacks.size());
  uint64_t hash = 0;
  for (const auto& [top, below] : stacks) {
    hash =
        mix_hash(mix_hash(hash, top.node, below), top.counts.least + (top.walk_state << 16), top.counts.most);
  }
  const StateId id = state_ids_.find_or_add(
      hash, states_.size(), [&](StateId other) { return std::ranges::equal(stacks_of(other), stacks); });
  if (id < states_.size()) return id;
  states_.push_back({static_cast<uint32_t>(stacks_.size()), static_cast<uint32_t>(stacks.size()), id});
  stacks_.insert(stacks_.end(), stacks.begin(), stacks.end());
  rows_.push_back(0);

  const auto seen_nearby = [&](const Stacks& each) {
    return Stacks{near_view(each.top), near_view(each.below)};
  };
  if (!std::ranges::equal(stacks, stacks, {}, seen_nearby)) {
    std::vector<Stacks> view(stacks.size());
    std::ranges::transform(stacks, view.begin(), seen_nearby);
    const StateId viewed = merge(std::move(view), 0);
    states_[id].near_view = viewed;
  }
  return id;
}

StateTable::Frame StateTable::near_view(Frame frame) const {
  const Node& node = network_.nodes[frame.node];
  // A walk also looks at how far the end is, which is less than it has states, or unbounded.
  const size_t reach = horizon_ + (node.kind == Kind::kWalk ? network_.automata[node.first].size() : 0);
  if (frame.counts.most > reach)
    frame.counts = {std::min<uint32_t>(frame.counts.least, reach + 1), kUnbounded};
  return frame;
}

StateId StateTable::merge(std::vector<Stacks> stacks, int depth) {
  budget_.spend(stacks.size());
  std::ranges::sort(stacks);
  std::vector<Stacks> merged;
  std::vector<StateId> below;
  for (auto group = stacks.begin(); group != stacks.end();) {
    const Frame top = group->top;
    for (below.clear(); group != stacks.end() && group->top == top; ++group) below.push_back(group->below);
    const Stacks both = {top, unite(below, depth + 1)};
    // Up to n more covers up to fewer, which keeps ("a"+ " "?){0,1000} from tracking every count.
    if (!merged.empty() &&
        merged.back() == Stacks{{top.node, top.walk_state, {top.counts.least, merged.back().top.counts.most}},
                                both.below}) {
      merged.pop_back();
    }
    merged.push_back(both);
  }
  return intern(merged);
}

StateId StateTable::unite(std::vector<StateId>& states, int depth) {
  if (states.size() > 1) {
    std::ranges::sort(states);
    states.erase(std::unique(states.begin(), states.end()), states.end());
  }
  if (states.size() <= 1) return states.empty() ? kDead : states[0];
  if (depth > kMostAmbiguousDepth) throw TooLarge(budget_.complaint);
  if (const auto known = unions_.find(states); known != unions_.end()) return known->second;

  constexpr size_t kStepsPerUnion = 8, kBytesPerUnion = 96;
  budget_.spend(kStepsPerUnion);
  std::vector<Stacks> stacks;
  for (const StateId state : states) {
    const std::span own = stacks_of(state);
    budget_.spend(own.size());
    stacks.insert(stacks.end(), own.begin(), own.end());
  }
  const StateId united = merge(std::move(stacks), depth);
  unions_.emplace(states, united);
  union_bytes_ += kBytesPerUnion + states.size() * sizeof(StateId);
  return united;
}

StateId StateTable::push(const Frame& top, StateId below) {
  const Stacks stacks = {top, below};
  return intern({&stacks, 1});
}

StateId StateTable::find_next(StateId state, uint8_t byte) {
  const std::span options = moves(state);
  budget_.spend(1 + options.size() / 8);
  gathered_.clear();
  for (const Move move : options) {
    const Node& node = network_.nodes[move.node];
    if (node.kind == Kind::kBytes && network_.byte_sets[node.first][byte]) gathered_.push_back(move.target);
  }
  const StateId target = unite(gathered_, 0);
  targets_[rows_[state] + analysis_.byte_class[byte]] = target;
  return target;
}

void StateTable::expand(StateId state) {
  if (rows_[state] != 0) return;
  budget_.spend(analysis_.byte_classes / 8);
  agenda_.clear();
  ++visit_;
  bool ends = false;
  // A top that can be empty uncovers what is below it.
  for (gathered_ = {state}; !gathered_.empty();) {
    const State uncovered = states_[gathered_.back()];
    gathered_.pop_back();
    budget_.spend(uncovered.stacks);
    for (uint32_t i = 0; i < uncovered.stacks; ++i) {
      const auto [top, below] = stacks_[uncovered.first_stacks + i];
      if (below == kDead) {
        ends = true;
      } else if (open(top, below) && std::exchange(states_[below].last_visit, visit_) != visit_) {
        gathered_.push_back(below);
      }
    }
  }

  // In order of rank, a node comes once, after all the nodes that can begin with it.
  const auto first_move = static_cast<uint32_t>(moves_.size());
  while (!agenda_.empty()) {
    const uint64_t rank = agenda_.front() >> 32;
    for (gathered_.clear(); !agenda_.empty() && agenda_.front() >> 32 == rank; agenda_.pop_back()) {
      gathered_.push_back(static_cast<StateId>(agenda_.front()));
      std::ranges::pop_heap(agenda_);
    }
    descend(analysis_.by_rank[rank], unite(gathered_, 0));
  }
  states_[state].first_move = first_move;
  states_[state].moves = static_cast<uint32_t>(moves_.size()) - first_move;
  states_[state].may_end = ends;
  rows_[state] = static_cast<uint32_t>(targets_.size());
  targets_.resize(targets_.size() + analysis_.byte_classes, kUnknown);
}

// Schedules what the frame can begin with, and says whether it can be empty instead.
bool StateTable::open(const Frame& frame, StateId below) {
  const Node& node = network_.nodes[frame.node];
  Counts later = frame.counts.after(1);
  if (node.kind == Kind::kRepeat) {
    // Empty rounds are never taken; they only make up the least count.
    if (analysis_.can_be_empty[node.first]) later.least = 0;
    schedule(node.first, later.most == 0 ? below : push({frame.node, 0, later}, below));
    return frame.counts.least == 0 || analysis_.can_be_empty[node.first];
  }
  if (node.kind == Kind::kWalk) {
    const std::vector<WalkState>& automaton = network_.automata[node.first];
    for (const auto [label, target] : automaton[frame.walk_state].edges) {
      const Counts to_end = automaton[target].to_end;
      if (frame.counts.most > to_end.least && to_end.most >= later.least)
        schedule(label, push({frame.node, target, later}, below));
    }
    return frame.counts.least == 0 && automaton[frame.walk_state].ends;
  }
  schedule(frame.node, below);
  return analysis_.can_be_empty[frame.node];
}

void StateTable::descend(NodeId id, StateId below) {
  const Node& node = network_.nodes[id];
  switch (node.kind) {
    case Kind::kEmptyText:
    case Kind::kNoText:
      return;
    case Kind::kBytes:
    case Kind::kTokens:
      return moves_.push_back({id, below});
    case Kind::kSequence:
      if (analysis_.can_be_empty[node.first]) schedule(node.second, below);
      return schedule(node.first, push(frame_of(node.second), below));
    case Kind::kChoice:
      schedule(node.second, below);
      return schedule(node.first, below);
    case Kind::kFallback:
      return schedule(analysis_.can_match[node.first] ? node.first : node.second, below);
    case Kind::kRule:
      return schedule(node.first, below);
    case Kind::kRepeat:
    case Kind::kWalk:
      open(frame_of(id), below);
  }
}

void StateTable::schedule(NodeId node, StateId below) {
  if (!analysis_.can_match[node]) return;
  budget_.spend(1);
  agenda_.push_back(uint64_t{analysis_.rank[node]} << 32 | below);
  std::ranges::push_heap(agenda_);
}

}  // namespace ruddle::grammar
