#include "text/grammar/builder.h"

#include "text/grammar/free_text.h"
#include "text/grammar/gbnf.h"
#include "text/grammar/json_schema.h"
#include "text/grammar/json_syntax.h"

namespace ruddle {
namespace {

using grammar::NodeId;

std::vector<NodeId> nodes_of(const std::vector<GrammarPart>& parts) {
  std::vector<NodeId> nodes;
  nodes.reserve(parts.size());
  for (const GrammarPart part : parts) nodes.push_back(static_cast<NodeId>(part));
  return nodes;
}

}  // namespace

GrammarBuilder::GrammarBuilder() : rules_(std::make_unique<grammar::Rules>()) {}
GrammarBuilder::GrammarBuilder(GrammarBuilder&&) noexcept = default;
GrammarBuilder& GrammarBuilder::operator=(GrammarBuilder&&) noexcept = default;
GrammarBuilder::~GrammarBuilder() = default;

GrammarPart GrammarBuilder::literal(std::string_view text) { return Part{rules_->literal(text)}; }
GrammarPart GrammarBuilder::token(TokenId id) { return Part{rules_->tokens({.ranges = {{id, id}}})}; }
GrammarPart GrammarBuilder::sequence(const std::vector<Part>& parts) {
  return Part{rules_->sequence(nodes_of(parts))};
}
GrammarPart GrammarBuilder::choice(const std::vector<Part>& parts) {
  return Part{rules_->choice(nodes_of(parts))};
}
GrammarPart GrammarBuilder::repeat(Part part, uint32_t least, uint32_t most) {
  return Part{rules_->repeat(static_cast<NodeId>(part), {least, most})};
}
GrammarPart GrammarBuilder::declare() { return Part{rules_->declare()}; }
void GrammarBuilder::define(Part declared, Part definition) {
  rules_->define(static_cast<NodeId>(declared), static_cast<NodeId>(definition));
}

GrammarPart GrammarBuilder::gbnf(std::string_view text, const Tokenizer* tokenizer) {
  return Part{grammar::parse_gbnf(text, tokenizer, *rules_)};
}
GrammarPart GrammarBuilder::free_text(const FreeText& text) {
  return Part{grammar::free_text(text, *rules_)};
}
GrammarPart GrammarBuilder::whitespace() { return Part{grammar::JsonSyntax(*rules_).whitespace()}; }
GrammarPart GrammarBuilder::any_json_object() { return Part{grammar::JsonSyntax(*rules_).any_object()}; }
std::vector<GrammarPart> GrammarBuilder::json_parts(std::string_view document, SchemaMode mode,
                                                    const std::vector<std::string>& pointers) {
  std::vector<Part> parts;
  parts.reserve(pointers.size());
  for (const NodeId node :
       grammar::compile_schemas(document, pointers, mode, std::nullopt, *rules_, skipped_keywords_))
    parts.push_back(Part{node});
  return parts;
}
GrammarPart GrammarBuilder::unescaped_json(std::string_view schema, SchemaMode mode, Part quote) {
  return Part{
      grammar::compile_schemas(schema, {""}, mode, static_cast<NodeId>(quote), *rules_, skipped_keywords_)
          .front()};
}

}  // namespace ruddle
