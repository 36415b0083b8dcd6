// The rules for JSON's own syntax.
#pragma once

#include "text/grammar/char_automaton.h"
#include "text/grammar/json_document.h"

namespace ruddle::grammar {

// A model that likes digits or blanks must still come to an end.
inline constexpr uint32_t kMostDigits = 20;
inline constexpr uint32_t kMostIndent = 32;

class JsonSyntax {
 public:
  explicit JsonSyntax(Rules& rules) : rules_(rules) {}

  NodeId whitespace();
  NodeId comma();
  NodeId member(NodeId key, NodeId value);
  NodeId opening(char bracket);
  // After `count` items, as the opening has taken the whitespace of an empty list.
  NodeId closing(char bracket, size_t count);
  // So many more items, after `count` of them, and the closing.
  NodeId rest_of_list(NodeId item, Counts more, size_t count, char bracket);

  NodeId any_value();
  NodeId any_object();
  NodeId any_number(bool integer);
  NodeId constants(const std::vector<const Json*>& values);
  NodeId string_literal(std::string_view text);
  NodeId string(const Regex& regex);
  // Throws Unsupported.
  NodeId string(CharAutomaton automaton, Counts length);

 private:
  NodeId constant(const Json& value);
  NodeId any_list(NodeId item, char opener, char closer);
  NodeId quoted(NodeId content);
  NodeId characters(const Regex& regex);
  NodeId character(const CharSet& set);
  NodeId unicode_escape();

  Rules& rules_;
};

}  // namespace ruddle::grammar
