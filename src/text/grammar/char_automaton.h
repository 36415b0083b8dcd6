#pragma once

#include <string_view>
#include <vector>

#include "text/grammar/regex.h"

namespace ruddle::grammar {

// A deterministic automaton over code points, for texts that have to meet several conditions at once.
// Building one throws Unsupported if it would need too many states.
class CharAutomaton {
 public:
  struct Edge {
    CharSet::Range chars;
    uint32_t target;
  };
  struct State {
    std::vector<Edge> edges;  // Rising.
    bool ends = false;
  };

  // Accepts every text.
  CharAutomaton();
  CharAutomaton(const Regex& regex, Budget& budget);
  CharAutomaton(const std::vector<TextCondition>& conditions, Budget& budget);

  // Keeps the texts that `other` accepts too, or those that it doesn't.
  void restrict_to(const CharAutomaton& other, bool negated, Budget& budget);

  bool accepts(std::string_view text) const;
  // State 0 starts, and each leads to an end. There is none if no text is accepted.
  const std::vector<State>& states() const { return states_; }
  // For each state, the shortest and the longest text that leads to an end.
  std::vector<Counts> distances_to_end() const;

 private:
  void drop_dead_ends();

  std::vector<State> states_;
};

}  // namespace ruddle::grammar
