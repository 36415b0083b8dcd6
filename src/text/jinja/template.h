#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace ruddle::jinja {

struct Statement;

// A Jinja template, in the environment that transformers sets up for chat templates. Immutable, so any
// thread may render it. Errors start with "name:line:column:".
class Template {
 public:
  Template(std::string_view source, std::string name);

  MarkedText render(const Variables& variables) const;

 private:
  std::string name_;
  std::shared_ptr<const std::vector<Statement>> program_;
};

// Every string and key in it is marked as the user's text.
Value from_json(const nlohmann::ordered_json& json);

}  // namespace ruddle::jinja
