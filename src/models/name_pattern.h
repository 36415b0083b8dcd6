// A user's regular expression for the names of modules or tensors.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace ruddle {

class NamePattern {
 public:
  // `origin` starts each error: "rules.yaml, line 12".
  NamePattern(std::string_view source, std::string origin);

  const std::string& source() const { return source_; }
  // Anywhere in the name. Fails on a pattern that backtracks without end. Not for several threads at once.
  bool found_in(std::string_view name) const;

 private:
  struct Compiled;

  std::string source_;
  std::string origin_;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace ruddle
