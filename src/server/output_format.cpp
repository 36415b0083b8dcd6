#include "server/output_format.h"

#include "base/log.h"
#include "base/printable.h"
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
  std::optional<OutputFormat> format = OutputFormat{Kind::kJsonObject, field};
  if (schema) set_output_schema(schema, mode, format);
  return format;
}

[[noreturn]] void refuse_second_format(const Field& source, const OutputFormat& first) {
  source.reject(fmt::format("{} constrains the reply already; give one of them", first.source.path()));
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

void set_output_schema(const Field& schema, SchemaMode mode, std::optional<OutputFormat>& format) {
  // A schema only narrows a plain json_object.
  if (format && format->kind != OutputFormat::Kind::kJsonObject) refuse_second_format(schema, *format);
  if (!schema.is_object() && !schema.is_boolean()) schema.reject("a schema is an object");
  schema.json();
  format = OutputFormat{OutputFormat::Kind::kJsonSchema, schema, mode};
}

std::optional<OutputFormat> read_output_format(const Field& body) {
  std::optional<OutputFormat> format = read_response_format(body["response_format"]);
  if (body["json_schema"]) set_output_schema(body["json_schema"], SchemaMode::kStrict, format);
  if (const Field grammar = body["grammar"]; !grammar.string("").empty()) {
    if (format) refuse_second_format(grammar, *format);
    format = OutputFormat{OutputFormat::Kind::kGbnf, grammar};
  }
  return format;
}

}  // namespace ruddle::server
