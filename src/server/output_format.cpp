#include "server/output_format.h"

#include "base/log.h"
#include "formats/metadata.h"
#include "server/json_text.h"

namespace ruddle::server {
namespace {

std::optional<OutputFormat> read_response_format(const Field& field) {
  using Kind = OutputFormat::Kind;
  if (!field) return std::nullopt;
  const std::string type = field["type"].choice({"text", "json_object", "json_schema"});
  if (type == "text") return std::nullopt;
  const Field wrapper = field["json_schema"];
  // llama-server also takes the schema beside the type.
  if (type == "json_schema" && !wrapper && !field["schema"])
    wrapper.reject("an object with the schema is required");
  wrapper.ignore({"name", "description"});
  const Field schema = wrapper["schema"] ? wrapper["schema"] : field["schema"];
  const SchemaMode mode = wrapper["strict"].boolean(true) ? SchemaMode::kStrict : SchemaMode::kLenient;
  return schema ? OutputFormat{Kind::kJsonSchema, schema, mode} : OutputFormat{Kind::kJsonObject, field};
}

}  // namespace

GrammarPart OutputFormat::add_to(GrammarBuilder& builder, const Tokenizer& tokenizer) const {
  const size_t skipped_before = builder.skipped_keywords().size();
  const GrammarPart part = blaming(source.path(), [&] {
    if (kind == Kind::kGbnf) return builder.gbnf(source.string(), &tokenizer);
    return kind == Kind::kJsonObject ? builder.any_json_object()
                                     : builder.json(json_text(source.json()), mode);
  });
  if (const std::vector<std::string>& skipped = builder.skipped_keywords(); skipped.size() > skipped_before)
    log_warning("{} isn't strict, so not all of it is enforced: {}", source.path(),
                printable(skipped.back(), 240));
  return part;
}

std::optional<OutputFormat> read_output_format(const Field& body) {
  std::optional<OutputFormat> format = read_response_format(body["response_format"]);
  const auto take = [&](OutputFormat::Kind kind, const Field& source) {
    // A schema only narrows a plain json_object.
    const bool narrows =
        format && format->kind == OutputFormat::Kind::kJsonObject && kind != OutputFormat::Kind::kGbnf;
    if (format && !narrows)
      source.reject(fmt::format("{} constrains the reply already; give one of them", format->source.path()));
    format = OutputFormat{kind, source};
  };
  if (body["json_schema"]) take(OutputFormat::Kind::kJsonSchema, body["json_schema"]);
  if (!body["grammar"].string("").empty()) take(OutputFormat::Kind::kGbnf, body["grammar"]);
  if (format && format->kind == OutputFormat::Kind::kJsonSchema) {
    if (!format->source.is_object() && !format->source.is_boolean())
      format->source.reject("a schema is an object");
    format->source.json();
  }
  return format;
}

}  // namespace ruddle::server
