#include "text/grammar/char_automaton.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "text/unicode.h"

namespace ruddle::grammar {
namespace {

using Edge = CharAutomaton::Edge;
using State = CharAutomaton::State;

constexpr uint32_t kNoState = ~0U;

[[noreturn]] void refuse_as_too_large() {
  throw Unsupported(fmt::format("it needs more than the limit of {} states", kMostPatternStates));
}

// Thompson's construction, from the end backwards. State 0 ends.
class Nondeterministic {
 public:
  struct Place {
    const CharSet* chars;  // To read before going on, if any.
    std::vector<uint32_t> next;
  };

  Nondeterministic(const Regex& regex, Budget& budget)
      : budget_(budget), places_(1), start_(add(regex, 0)), visits_(places_.size()) {}

  uint32_t start() const { return start_; }
  const Place& operator[](uint32_t place) const { return places_[place]; }

  // The places that read or end, sorted.
  std::vector<uint32_t> reachable_from(std::vector<uint32_t> pending) {
    std::vector<uint32_t> reached;
    for (++visit_; !pending.empty();) {
      const uint32_t place = pending.back();
      pending.pop_back();
      budget_.spend(1);
      if (std::exchange(visits_[place], visit_) == visit_) continue;
      if (place == 0 || places_[place].chars != nullptr) {
        reached.push_back(place);
      } else {
        pending.insert(pending.end(), places_[place].next.begin(), places_[place].next.end());
      }
    }
    std::ranges::sort(reached);
    return reached;
  }

 private:
  uint32_t add_place(const CharSet* chars, std::vector<uint32_t> next) {
    if (places_.size() > 4 * kMostPatternStates) refuse_as_too_large();
    places_.push_back({chars, std::move(next)});
    return static_cast<uint32_t>(places_.size() - 1);
  }

  uint32_t add(const Regex& regex, uint32_t next) {
    budget_.spend(2);
    if (regex.kind == Regex::Kind::kChars) return add_place(&regex.chars, {next});
    if (regex.kind == Regex::Kind::kRepeat) return add_repeat(regex.parts[0], regex.counts, next);
    if (regex.kind == Regex::Kind::kSequence) {
      for (size_t i = regex.parts.size(); i-- > 0;) next = add(regex.parts[i], next);
      return next;
    }
    std::vector<uint32_t> options;
    options.reserve(regex.parts.size());
    for (const Regex& part : regex.parts) options.push_back(add(part, next));
    return add_place(nullptr, std::move(options));
  }

  uint32_t add_repeat(const Regex& body, Counts counts, uint32_t end) {
    uint32_t next = end;
    if (counts.most == kUnbounded) {
      next = add_place(nullptr, {end});
      const uint32_t again = add(body, next);
      places_[next].next.push_back(again);
    } else {
      for (uint32_t i = counts.least; i < counts.most; ++i) next = add_place(nullptr, {end, add(body, next)});
    }
    for (uint32_t i = 0; i < counts.least; ++i) next = add(body, next);
    return next;
  }

  Budget& budget_;
  std::vector<Place> places_;
  uint32_t start_;
  std::vector<uint32_t> visits_;
  uint32_t visit_ = 0;
};

// The states that can be reached from `start`. describe(key, state) says whether the state ends and returns
// the characters at which its target may change; target(key, code) is nothing where there is no edge.
template <class Key, class Describe, class Target>
std::vector<State> explore(const Key& start, Describe describe, Target target, Budget& budget) {
  std::map<Key, uint32_t> ids = {{start, 0}};
  std::vector<const Key*> keys = {&ids.begin()->first};
  std::vector<State> states;
  while (states.size() < keys.size()) {
    if (keys.size() > kMostPatternStates) refuse_as_too_large();
    const Key& key = *keys[states.size()];
    State& state = states.emplace_back();
    std::vector<char32_t> cuts = describe(key, state);
    budget.spend(cuts.size());
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    for (size_t i = 0; i + 1 < cuts.size(); ++i) {
      std::optional<Key> next = target(key, cuts[i]);
      if (!next) continue;
      const auto [entry, is_new] = ids.emplace(std::move(*next), keys.size());
      if (is_new) keys.push_back(&entry->first);
      if (!state.edges.empty() && state.edges.back().target == entry->second &&
          state.edges.back().chars.last + 1 == cuts[i]) {
        state.edges.back().chars.last = cuts[i + 1] - 1;
      } else {
        state.edges.push_back({{cuts[i], cuts[i + 1] - 1}, entry->second});
      }
    }
  }
  return states;
}

uint32_t follow(const std::vector<State>& states, uint32_t state, char32_t code) {
  if (state >= states.size()) return kNoState;
  const std::vector<Edge>& edges = states[state].edges;
  const auto edge =
      std::ranges::lower_bound(edges, code, {}, [](const Edge& each) { return each.chars.last; });
  return edge != edges.end() && edge->chars.first <= code ? edge->target : kNoState;
}

}  // namespace

CharAutomaton::CharAutomaton() : states_{{.ends = true}} {
  const CharSet all = CharSet::all();
  for (const CharSet::Range range : all.ranges()) states_[0].edges.push_back({range, 0});
}

CharAutomaton::CharAutomaton(const Regex& regex, Budget& budget) {
  using Places = std::vector<uint32_t>;
  Nondeterministic places(regex, budget);
  const auto describe = [&](const Places& key, State& state) {
    std::vector<char32_t> cuts;
    for (const uint32_t place : key) {
      state.ends = state.ends || place == 0;
      if (place == 0) continue;
      budget.spend(places[place].chars->ranges().size() / 4);
      for (const auto [first, last] : places[place].chars->ranges())
        cuts.insert(cuts.end(), {first, last + 1});
    }
    return cuts;
  };
  const auto target = [&](const Places& key, char32_t code) -> std::optional<Places> {
    budget.spend(key.size() / 2);
    Places next;
    for (const uint32_t place : key) {
      if (place != 0 && places[place].chars->contains(code)) next.push_back(places[place].next[0]);
    }
    if (next.empty()) return std::nullopt;
    return places.reachable_from(std::move(next));
  };
  states_ = explore(places.reachable_from({places.start()}), describe, target, budget);
  drop_dead_ends();
}

CharAutomaton::CharAutomaton(const std::vector<TextCondition>& conditions, Budget& budget) : CharAutomaton() {
  for (const auto& [regex, negated] : conditions) restrict_to(CharAutomaton(regex, budget), negated, budget);
}

void CharAutomaton::restrict_to(const CharAutomaton& other, bool negated, Budget& budget) {
  if (states_.empty()) return;
  using Pair = std::pair<uint32_t, uint32_t>;
  const auto describe = [&](Pair key, State& state) {
    std::vector<char32_t> cuts;
    const auto cut_around = [&](const State& own) {
      for (const Edge& edge : own.edges) cuts.insert(cuts.end(), {edge.chars.first, edge.chars.last + 1});
    };
    const bool other_lives = key.second < other.states_.size();
    state.ends = states_[key.first].ends && (other_lives && other.states_[key.second].ends) != negated;
    cut_around(states_[key.first]);
    if (other_lives) cut_around(other.states_[key.second]);
    return cuts;
  };
  const auto target = [&](Pair key, char32_t code) -> std::optional<Pair> {
    const Pair next = {follow(states_, key.first, code), follow(other.states_, key.second, code)};
    if (next.first == kNoState || (next.second == kNoState && !negated)) return std::nullopt;
    return next;
  };
  states_ = explore(Pair{0, 0}, describe, target, budget);
  drop_dead_ends();
}

bool CharAutomaton::accepts(std::string_view text) const {
  uint32_t state = 0;
  for (size_t offset = 0; offset < text.size();) {
    const Utf8Char next = read_utf8(text, offset);
    state = follow(states_, state, next.code);
    offset += next.size;
  }
  return state < states_.size() && states_[state].ends;
}

std::vector<Counts> CharAutomaton::distances_to_end() const {
  std::vector<std::vector<uint32_t>> sources(states_.size());
  std::vector<Counts> distances(states_.size(), {kUnbounded, 0});
  std::vector<size_t> open_edges(states_.size());
  std::vector<uint32_t> nearest, settled;
  for (uint32_t state = 0; state < states_.size(); ++state) {
    for (const Edge& edge : states_[state].edges) sources[edge.target].push_back(state);
    open_edges[state] = states_[state].edges.size();
    if (open_edges[state] == 0) settled.push_back(state);
    if (!states_[state].ends) continue;
    distances[state].least = 0;
    nearest.push_back(state);
  }
  for (size_t i = 0; i < nearest.size(); ++i) {
    for (const uint32_t source : sources[nearest[i]]) {
      if (distances[source].least != kUnbounded) continue;
      distances[source].least = distances[nearest[i]].least + 1;
      nearest.push_back(source);
    }
  }
  // A state is settled once all its targets are, which never happens on the way to a cycle.
  for (size_t i = 0; i < settled.size(); ++i) {
    for (const uint32_t source : sources[settled[i]]) {
      distances[source].most = std::max(distances[source].most, distances[settled[i]].most + 1);
      if (--open_edges[source] == 0) settled.push_back(source);
    }
  }
  for (size_t state = 0; state < states_.size(); ++state) {
    if (open_edges[state] > 0) distances[state].most = kUnbounded;
  }
  return distances;
}

void CharAutomaton::drop_dead_ends() {
  const std::vector<Counts> distances = distances_to_end();
  std::vector<uint32_t> new_ids(states_.size(), kNoState);
  std::vector<State> kept;
  for (size_t state = 0; state < states_.size(); ++state) {
    if (distances[state].least == kUnbounded) continue;
    new_ids[state] = static_cast<uint32_t>(kept.size());
    kept.push_back(std::move(states_[state]));
  }
  for (State& state : kept) {
    for (Edge& edge : state.edges) edge.target = new_ids[edge.target];
    std::erase_if(state.edges, [](const Edge& edge) { return edge.target == kNoState; });
  }
  states_ = std::move(kept);
}

}  // namespace ruddle::grammar
