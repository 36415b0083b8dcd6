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

// `from_user` marks every string and key in it.
Value from_json(const nlohmann::ordered_json& json, bool from_user);

}  // namespace ruddle::jinja
