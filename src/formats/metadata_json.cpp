#include "formats/metadata_json.h"

#include <nlohmann/json.hpp>

namespace ruddle {

using Json = nlohmann::ordered_json;

Json metadata_json(const MetadataValue& value) {
  Json items = Json::array();
  const auto add_all = [&]<class Element>(const std::vector<Element>& elements) {
    for (const Element& element : elements) {
      if constexpr (std::is_same_v<Element, MetadataValue>) {
        items.push_back(metadata_json(element));
      } else if constexpr (std::is_same_v<Element, int64_t>) {
        items.push_back(value.type == ValueType::kBool     ? Json(element != 0)
                        : value.type == ValueType::kUint64 ? Json(static_cast<uint64_t>(element))
                                                           : Json(element));
      } else {
        items.push_back(element);
      }
    }
  };
  std::visit(add_all, value.elements);
  if (value.is_array) return items;
  return items.front();
}

}  // namespace ruddle
