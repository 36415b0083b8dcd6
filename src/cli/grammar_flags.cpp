#include "cli/grammar_flags.h"

#include "base/file.h"

namespace ruddle::cli {

void GrammarFlags::add_to(CommandLine& line) {
  line.add("--grammar", grammar_, "Answer only in this GBNF grammar");
  line.add("--grammar-file", grammar_file_, "Take the grammar from a file");
  line.add("-j,--json-schema", schema_, "Answer only in JSON that meets this schema");
  line.add("-jf,--json-schema-file", schema_file_, "Take the schema from a file");
}

void GrammarFlags::check() const {
  if (grammar_.has_value() + grammar_file_.has_value() + schema_.has_value() + schema_file_.has_value() > 1) {
    fail_usage(
        "--grammar, --grammar-file, --json-schema and --json-schema-file each constrain the answer; keep "
        "one");
  }
}

std::shared_ptr<const Grammar> GrammarFlags::compile(const Tokenizer& tokenizer) const {
  if (!given()) return nullptr;
  const auto from_text = [&](std::string_view text) {
    const GrammarCompiler compiler(tokenizer);
    return grammar_ || grammar_file_ ? compiler.from_gbnf(text)
                                     : compiler.from_json_schema(text, SchemaMode::kStrict);
  };
  if (grammar_ || schema_) return from_text(grammar_ ? *grammar_ : *schema_);
  const std::string& file = grammar_file_ ? *grammar_file_ : *schema_file_;
  const std::string text = read_text_file(file);
  try {
    return from_text(text);
  } catch (const Error& error) {
    fail("{}: {}", file, error.what());
  }
}

}  // namespace ruddle::cli
