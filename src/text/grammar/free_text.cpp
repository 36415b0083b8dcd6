// Aho and Corasick's automaton, with a rule for each state: the longest start of a trigger just read.
#include "text/grammar/free_text.h"

#include <array>

namespace ruddle::grammar {
namespace {

struct Prefix {
  std::array<uint32_t, 256> next{};
  std::optional<NodeId> then;  // If a trigger ends here.
};

std::vector<Prefix> prefixes_of(const std::vector<GrammarBuilder::Trigger>& triggers, Rules& rules) {
  std::vector<Prefix> prefixes(1);
  for (const GrammarBuilder::Trigger& trigger : triggers) {
    if (trigger.token) continue;
    if (trigger.text.empty()) fail("a trigger of free text is empty; give it a text or a token");
    uint32_t at = 0;
    for (const uint8_t byte : trigger.text) {
      if (prefixes[at].next[byte] == 0) {
        rules.budget().spend(prefixes[at].next.size());
        prefixes[at].next[byte] = static_cast<uint32_t>(prefixes.size());
        prefixes.emplace_back();
      }
      at = prefixes[at].next[byte];
    }
    prefixes[at].then = rules.choice(
        {prefixes[at].then.value_or(kNever), trigger.banned ? kNever : static_cast<NodeId>(trigger.then)});
  }

  // Breadth first, each prefix takes what it lacks from its longest proper suffix that is a prefix too.
  std::vector<std::pair<uint32_t, uint32_t>> with_suffix = {{0, 0}};
  for (size_t i = 0; i < with_suffix.size(); ++i) {
    const auto [at, suffix] = with_suffix[i];
    if (!prefixes[at].then) prefixes[at].then = prefixes[suffix].then;
    for (int byte = 0; byte < 256; ++byte) {
      const uint32_t from_suffix = at == 0 ? 0 : prefixes[suffix].next[byte];
      if (prefixes[at].next[byte] == 0) {
        prefixes[at].next[byte] = from_suffix;
      } else {
        with_suffix.emplace_back(prefixes[at].next[byte], from_suffix);
      }
    }
  }
  return prefixes;
}

}  // namespace

NodeId free_text(const GrammarBuilder::FreeText& text, Rules& rules) {
  const std::vector<Prefix> prefixes = prefixes_of(text.triggers, rules);
  std::vector<NodeId> nodes;
  nodes.reserve(prefixes.size());
  for (const Prefix& prefix : prefixes) nodes.push_back(prefix.then ? *prefix.then : rules.declare());

  std::vector<NodeId> in_any_state = {text.needs_trigger ? kNever : kEmpty};
  TokenSet other_controls = {.negated = true, .only_textless = true};
  for (const GrammarBuilder::Trigger& trigger : text.triggers) {
    if (!trigger.token) continue;
    other_controls.ranges.emplace_back(*trigger.token, *trigger.token);
    if (trigger.banned) {
      rules.reserve({.ranges = {other_controls.ranges.back()}});
      continue;
    }
    const NodeId token = rules.tokens({.ranges = {other_controls.ranges.back()}, .overrides_text = true});
    in_any_state.push_back(rules.sequence({token, static_cast<NodeId>(trigger.then)}));
  }
  if (text.allows_control_tokens)
    in_any_state.push_back(rules.sequence({rules.tokens(other_controls), nodes[0]}));

  for (size_t at = 0; at < prefixes.size(); ++at) {
    if (prefixes[at].then) continue;
    std::map<uint32_t, ByteSet> bytes_by_target;
    for (int byte = 0; byte < 256; ++byte) bytes_by_target[prefixes[at].next[byte]].set(byte);
    std::vector<NodeId> options = in_any_state;
    for (const auto& [target, bytes] : bytes_by_target)
      options.push_back(rules.sequence({rules.bytes(bytes), nodes[target]}));
    rules.define(nodes[at], rules.choice(options));
  }
  return nodes[0];
}

}  // namespace ruddle::grammar
