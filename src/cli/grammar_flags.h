#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/command_line.h"
#include "text/grammar/grammar.h"

namespace ruddle::cli {

class GrammarFlags {
 public:
  void add_to(CommandLine& line);
  // Refuses more than one of them as wrong usage.
  void check() const;
  bool given() const { return grammar_ || grammar_file_ || schema_ || schema_file_; }
  // Null without a flag.
  std::shared_ptr<const Grammar> compile(const Tokenizer& tokenizer) const;

 private:
  std::optional<std::string> grammar_;
  std::optional<std::string> grammar_file_;
  std::optional<std::string> schema_;
  std::optional<std::string> schema_file_;
};

}  // namespace ruddle::cli
