// A grammar as a deterministic automaton that is built as far as it is used.
//
// A state is the set of all the stacks that the text so far allows, each stack holding what has yet to
// match. Stacks with the same top are merged, and equal sets are one state, so an ambiguous grammar
// doesn't multiply them and a known move is one table lookup.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "text/grammar/analysis.h"

namespace ruddle::grammar {

using StateId = uint32_t;
inline constexpr StateId kDead = 0;

// Any call may throw TooLarge, after which the table is still sound.
class StateTable {
 public:
  // A node of kind kBytes or kTokens that can match next.
  struct Move {
    NodeId node;
    StateId target;
  };

  // No token is longer than `horizon` bytes.
  StateTable(const Network& network, const Analysis& analysis, uint32_t horizon);

  StateId start(NodeId root);
  StateId copy_from(const StateTable& other, StateId state);
  StateId unite(std::vector<StateId> states) { return unite(states, 0); }

  StateId next(StateId state, uint8_t byte) {
    const StateId known = targets_[rows_[state] + analysis_.byte_class[byte]];
    return known != kUnknown ? known : find_next(state, byte);
  }
  bool may_end(StateId state);
  // Valid until another state is expanded.
  std::span<const Move> moves(StateId state);
  // A state that allows the same next token, with the counts that no token can exhaust made equal.
  StateId near_view(StateId state) const { return states_[state].near_view; }

  Budget& budget() { return budget_; }
  size_t bytes() const;

 private:
  static constexpr StateId kUnknown = ~0U;

  // A node that has yet to match, or the rest of a repeat or a walk. kEmpty marks a stack's bottom.
  struct Frame {
    NodeId node;
    uint32_t walk_state;
    Counts counts;
    auto operator<=>(const Frame&) const = default;
  };
  struct Stacks {
    Frame top;
    StateId below;
    auto operator<=>(const Stacks&) const = default;
  };
  struct State {
    uint32_t first_stacks = 0;
    uint32_t stacks = 0;  // Sorted, each with another top.
    StateId near_view = 0;
    uint32_t first_move = 0;
    uint32_t moves = 0;
    uint32_t last_visit = 0;
    bool may_end = false;
  };

  std::span<const Stacks> stacks_of(StateId state) const;
  StateId intern(std::span<const Stacks> stacks);
  StateId merge(std::vector<Stacks> stacks, int depth);
  StateId unite(std::vector<StateId>& states, int depth);
  Frame near_view(Frame frame) const;
  Frame frame_of(NodeId node) const { return {node, 0, network_.nodes[node].counts}; }
  StateId push(const Frame& top, StateId below);

  StateId find_next(StateId state, uint8_t byte);
  void expand(StateId state);
  bool open(const Frame& frame, StateId below);
  void descend(NodeId id, StateId below);
  void schedule(NodeId node, StateId below);

  const Network& network_;
  const Analysis& analysis_;
  uint32_t horizon_;
  Budget budget_;

  std::vector<State> states_;
  std::vector<Stacks> stacks_;
  std::vector<Move> moves_;
  std::vector<uint32_t> rows_;    // [state], into targets_. Row 0 knows nothing and means "not expanded".
  std::vector<StateId> targets_;  // [row + byte class]
  IdTable state_ids_;
  std::map<std::vector<StateId>, StateId> unions_;
  size_t union_bytes_ = 0;

  uint32_t visit_ = 0;
  std::vector<uint64_t> agenda_;  // A heap of rank << 32 | the state below.
  std::vector<StateId> gathered_;
};

}  // namespace ruddle::grammar
