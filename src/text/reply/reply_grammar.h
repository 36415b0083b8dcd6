// The grammar of a whole reply: reasoning, and then an answer or tool calls.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/grammar/builder.h"
#include "text/reply/reply_format.h"
#include "text/reply/tool.h"
#include "text/tokenizer.h"

namespace ruddle {

// The control tokens among the markers of reasoning and of calls. A parser needs their spelling in the text.
std::vector<TokenId> marker_tokens(const Tokenizer& tokenizer, const ReasoningMarkers& reasoning,
                                   std::optional<CallFormat> format);

// Makes the parts of such a grammar. Its arguments must outlive it.
class ReplyGrammar {
 public:
  ReplyGrammar(GrammarBuilder& builder, const Tokenizer& tokenizer, CallFormat format)
      : builder_(builder), tokenizer_(tokenizer), syntax_(syntax_of(format)) {}

  // Lets calls name this tool. Fails, naming the keyword, if it is strict and its schema can't be enforced.
  void allow(const Tool& tool);

  // An answer with this text.
  GrammarPart answer(GrammarPart text);
  // One call of an allowed tool, or more if `parallel`.
  GrammarPart calls(bool parallel);
  // Any text, which may end in such calls. With no tool allowed, it never holds a call.
  GrammarPart text_or_calls(bool parallel);
  // `answer` after the rest of the reasoning if that `is_open`, and otherwise after any that the model opens.
  GrammarPart after_reasoning(GrammarPart answer, const ReasoningMarkers& markers, bool is_open);

 private:
  GrammarPart spell(std::string_view text);
  GrammarBuilder::Trigger trigger(std::string_view marker, GrammarPart then = {}) const;
  GrammarPart arguments(const Tool& tool);
  GrammarPart calls_from_name(bool parallel);
  GrammarPart parameters(const Tool& tool);
  GrammarPart json_value(const Tool::Parameter& parameter, GrammarPart json);
  GrammarPart text_value(const Tool::Parameter& parameter);

  bool is_harmony() const { return syntax_.format == CallFormat::kHarmony; }
  GrammarPart harmony_call(const Tool& tool);
  GrammarPart harmony_header_end();
  GrammarPart rest_of_harmony_message(GrammarPart next);

  GrammarBuilder& builder_;
  const Tokenizer& tokenizer_;
  const CallSyntax& syntax_;
  std::map<std::string, GrammarPart> spelled_;  // So that the tools share their markers' rules.
  std::optional<GrammarPart> any_text_value_;   // Likewise.
  std::vector<GrammarPart> allowed_;            // Each is a call from its name on, or all of a Harmony call.
};

}  // namespace ruddle
