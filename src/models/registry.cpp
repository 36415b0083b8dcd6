#include <fmt/format.h>

#include "base/error.h"
#include "models/family.h"

namespace ruddle {

Family llama_family();
Family qwen2_family();
Family qwen2moe_family();
Family qwen3_family();
Family qwen3moe_family();
Family deepseek2_family();

namespace {

const std::vector<Family>& families() {
  static const std::vector<Family> kFamilies = {llama_family(), qwen2_family(),    qwen2moe_family(),
                                                qwen3_family(), qwen3moe_family(), deepseek2_family()};
  return kFamilies;
}

}  // namespace

const Family& family_of_architecture(std::string_view architecture) {
  std::vector<std::string_view> known;
  for (const Family& family : families()) {
    if (family.architecture == architecture) return family;
    known.push_back(family.architecture);
  }
  fail("architecture \"{}\" is not supported; use a model of one of these: {}", printable(architecture),
       fmt::join(known, ", "));
}

ModelTypeMatch find_model_type(std::string_view model_type) {
  std::vector<std::string_view> known;
  for (const Family& family : families()) {
    for (const ModelType& type : family.model_types) {
      if (type.name == model_type) return {family, type};
      known.push_back(type.name);
    }
  }
  fail("model_type \"{}\" is not supported; use a model of one of these: {}", printable(model_type),
       fmt::join(known, ", "));
}

}  // namespace ruddle
