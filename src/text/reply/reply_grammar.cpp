#include "text/reply/reply_grammar.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/strings.h"
#include "text/reply/lookahead.h"

namespace ruddle {
namespace {

// A Llama 3 call has no marker, so text that isn't one starts with neither a brace nor "<function=".
constexpr std::string_view kStartOfLlamaText = R"(root ::= [ \t\r\n]{0,8} ([^{< \t\r\n] | "<" [^f]))";

std::optional<TokenId> control_token(const Tokenizer& tokenizer, std::string_view spelling) {
  const std::optional<TokenId> token = tokenizer.find(spelling);
  return token && tokenizer.vocabulary().kinds[*token] == TokenKind::kControl ? token : std::nullopt;
}

std::vector<TokenId> control_tokens_in(const Tokenizer& tokenizer, std::string_view text) {
  std::vector<TokenId> tokens = tokenizer.encode(text, {.add_bos = false});
  std::erase_if(tokens,
                [&](TokenId token) { return tokenizer.vocabulary().kinds[token] != TokenKind::kControl; });
  return tokens;
}

bool is_written_as_json(const Tool::Parameter& parameter) {
  return parameter.choices.empty() &&
         (parameter.types.quoted || (parameter.types.allowed & ValueTypes::kString) == 0);
}

SchemaMode mode_of(const Tool& tool) { return tool.strict ? SchemaMode::kStrict : SchemaMode::kLenient; }

}  // namespace

std::vector<TokenId> marker_tokens(const Tokenizer& tokenizer, const ReasoningMarkers& reasoning,
                                   std::optional<CallFormat> format) {
  std::string markers = fmt::format("{} {}", reasoning.opening, reasoning.closing);
  if (reasoning == harmony::kReasoning) format = CallFormat::kHarmony;  // Every reply has its headers.
  if (format) {
    const CallSyntax& syntax = syntax_of(*format);
    for (const auto* list : {&syntax.openers, &syntax.closers, &syntax.inner_markers}) {
      for (const std::string_view marker : *list) markers += fmt::format(" {}", marker);
    }
  }
  return control_tokens_in(tokenizer, markers);
}

// As a template's text would be tokenized: with its control tokens.
GrammarPart ReplyGrammar::spell(std::string_view text) {
  const auto [known, is_new] = spelled_.try_emplace(std::string(text));
  if (!is_new) return known->second;
  std::vector<GrammarPart> parts;
  for (const TokenId token : control_tokens_in(tokenizer_, text)) {
    const std::string spelling = tokenizer_.bytes(token, true);
    const size_t at = text.find(spelling);
    parts.insert(parts.end(), {builder_.literal(text.substr(0, at)), builder_.token(token)});
    text.remove_prefix(at + spelling.size());
  }
  parts.push_back(builder_.literal(text));
  return known->second = builder_.sequence(parts);
}

GrammarBuilder::Trigger ReplyGrammar::trigger(std::string_view marker, GrammarPart then) const {
  return {.text = std::string(marker), .token = control_token(tokenizer_, marker), .then = then};
}

void ReplyGrammar::allow(const Tool& tool) {
  if (is_harmony()) return allowed_.push_back(harmony_call(tool));
  allowed_.push_back(builder_.sequence({builder_.literal(tool.name), spell(syntax_.after_name),
                                        arguments(tool), spell(syntax_.after_arguments)}));
}

GrammarPart ReplyGrammar::arguments(const Tool& tool) {
  if (syntax_.parameters) return parameters(tool);
  if (syntax_.format != CallFormat::kGemma4) return builder_.json(tool.object_schema(), mode_of(tool));
  return builder_.unescaped_json(tool.object_schema(), mode_of(tool), spell(kGemmaQuote));
}

GrammarPart ReplyGrammar::parameters(const Tool& tool) {
  if (tool.strict && !tool.joint_keyword.empty()) {
    fail("the keyword '{}' can't be enforced on the parameters of a {} call; remove it or turn strict off",
         tool.joint_keyword, syntax_.name);
  }
  std::vector<std::string> pointers;
  for (const Tool::Parameter& parameter : tool.parameters) {
    if (is_written_as_json(parameter)) pointers.push_back(parameter.pointer);
  }
  const std::vector<GrammarPart> jsons = builder_.json_parts(tool.object_schema(), mode_of(tool), pointers);
  auto next_json = jsons.begin();
  std::vector<GrammarPart> parts;
  for (const Tool::Parameter& parameter : tool.parameters) {
    const GrammarPart value =
        is_written_as_json(parameter) ? json_value(parameter, *next_json++) : text_value(parameter);
    const GrammarPart part =
        builder_.sequence({spell(syntax_.parameters->before_key), builder_.literal(parameter.name),
                           spell(syntax_.parameters->after_key), value});
    parts.push_back(parameter.required ? part : builder_.optional(part));
  }
  return builder_.sequence(parts);
}

// With its closing tag, as the next.
GrammarPart ReplyGrammar::json_value(const Tool::Parameter& parameter, GrammarPart json) {
  const auto allows = [&](unsigned type) { return (parameter.types.allowed & type) != 0; };
  std::vector<GrammarPart> forms = {json};
  // Qwen's templates print these as Python does. A model that was denied "True" might settle for "false".
  if (parameter.any_value && allows(ValueTypes::kBoolean))
    forms.insert(forms.end(), {builder_.literal("True"), builder_.literal("False")});
  if (parameter.any_value && allows(ValueTypes::kNull)) forms.push_back(builder_.literal("None"));
  return builder_.sequence({builder_.choice(forms), spell(syntax_.parameters->after_value)});
}

GrammarPart ReplyGrammar::text_value(const Tool::Parameter& parameter) {
  const std::string_view after = syntax_.parameters->after_value;
  if (!parameter.choices.empty()) {
    std::vector<GrammarPart> choices;
    choices.reserve(parameter.choices.size());
    for (const std::string& choice : parameter.choices) choices.push_back(builder_.literal(choice));
    return builder_.sequence({builder_.choice(choices), spell(after)});
  }
  if (!any_text_value_) {
    const std::string_view tag = trimmed(after);
    const GrammarPart rest = builder_.literal(after.substr(after.find(tag) + tag.size()));
    any_text_value_ = builder_.free_text({.triggers = {trigger(tag, rest)}, .allows_control_tokens = false});
  }
  return *any_text_value_;
}

GrammarPart ReplyGrammar::calls_from_name(bool parallel) {
  const GrammarPart call = builder_.choice(allowed_);
  const GrammarPart next = builder_.sequence({spell(syntax_.separator), spell(syntax_.before_name), call});
  return builder_.sequence({call, builder_.repeat(next, 0, parallel ? GrammarBuilder::kUnbounded : 0),
                            spell(syntax_.list_closing)});
}

GrammarPart ReplyGrammar::answer(GrammarPart text) {
  return is_harmony() ? builder_.sequence({spell("<|channel|>final"), harmony_header_end(), text}) : text;
}

GrammarPart ReplyGrammar::calls(bool parallel) {
  if (is_harmony()) return builder_.choice(allowed_);  // A call ends the reply.
  return builder_.sequence(
      {spell(syntax_.list_opening), spell(syntax_.before_name), calls_from_name(parallel)});
}

GrammarPart ReplyGrammar::text_or_calls(bool parallel) {
  if (is_harmony()) {
    const GrammarPart text = builder_.free_text({.needs_trigger = false, .allows_control_tokens = false});
    const GrammarPart last = builder_.choice({answer(text), calls(parallel)});
    // It tells the user of the call that follows.
    const GrammarPart preamble = spell("<|channel|>commentary<|message|>");
    return builder_.choice({last, builder_.sequence({preamble, rest_of_harmony_message(last)})});
  }
  const bool is_llama = syntax_.format == CallFormat::kLlama3;
  std::string head = fmt::format("{}{}", syntax_.list_opening, syntax_.before_name);
  if (is_llama) head.insert(0, syntax_.openers.front());

  GrammarBuilder::FreeText text{.needs_trigger = false};
  for (const std::string_view opener : syntax_.openers) {
    const size_t at = head.find(opener);
    if (at == std::string::npos || allowed_.empty()) {
      text.triggers.push_back(trigger(opener));
      text.triggers.back().banned = true;
    } else {
      const GrammarPart rest_of_head = spell(std::string_view(head).substr(at + opener.size()));
      text.triggers.push_back(trigger(opener, builder_.sequence({rest_of_head, calls_from_name(parallel)})));
    }
  }
  const GrammarPart free = builder_.free_text(text);
  if (!is_llama) return free;

  const GrammarPart plain = builder_.sequence({builder_.gbnf(kStartOfLlamaText), free});
  if (allowed_.empty()) return plain;
  const GrammarPart tag = builder_.optional(spell(syntax_.openers.front()));
  return builder_.choice({plain, builder_.sequence({tag, calls(parallel)})});
}

GrammarPart ReplyGrammar::after_reasoning(GrammarPart answer, const ReasoningMarkers& markers, bool is_open) {
  const GrammarPart then = builder_.sequence({builder_.whitespace(), answer});
  const GrammarPart rest = is_harmony() ? rest_of_harmony_message(answer)
                                        : builder_.free_text({.triggers = {trigger(markers.closing, then)}});
  if (is_open) return rest;
  // The templates with this format start a turn with a line break.
  const GrammarPart start =
      builder_.repeat(builder_.literal("\n"), 0, syntax_.format == CallFormat::kGlmLines ? 1 : 0);
  return builder_.choice({builder_.sequence({start, spell(markers.opening), rest}), answer});
}

// The template puts the recipient before the channel, and the model mostly after it.
GrammarPart ReplyGrammar::harmony_call(const Tool& tool) {
  const GrammarPart recipient = builder_.literal(fmt::format("{}{}", syntax_.before_name, tool.name));
  const GrammarPart channel = builder_.choice({spell("<|channel|>commentary"), spell("<|channel|>analysis")});
  const GrammarPart header =
      builder_.choice({builder_.sequence({recipient, channel}), builder_.sequence({channel, recipient})});
  return builder_.sequence({header, harmony_header_end(), arguments(tool)});
}

GrammarPart ReplyGrammar::harmony_header_end() {
  const GrammarPart type =
      builder_.choice({spell(" json"), spell(" <|constrain|>json"), spell("<|constrain|>json")});
  return builder_.sequence({builder_.optional(type), spell("<|message|>")});
}

GrammarPart ReplyGrammar::rest_of_harmony_message(GrammarPart next) {
  const GrammarPart then = builder_.sequence({spell("<|start|>assistant"), next});
  return builder_.free_text({.triggers = {trigger("<|end|>", then)}, .allows_control_tokens = false});
}

}  // namespace ruddle
