#include "placement/rules/tensor_overrides.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "base/printable.h"
#include "base/strings.h"
#include "models/name_pattern.h"
#include "placement/source_tensor.h"

namespace ruddle {
namespace {

struct Override {
  NamePattern pattern;
  Place place;
};

// A comma that is escaped, or inside {} or [], belongs to a pattern.
std::vector<std::string_view> split_list(std::string_view list) {
  std::vector<std::string_view> items;
  size_t start = 0;
  char closer = 0;
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i] == '\\') {
      ++i;
    } else if (closer != 0) {
      if (list[i] == closer) closer = 0;
    } else if (list[i] == '{' || list[i] == '[') {
      closer = list[i] == '{' ? '}' : ']';
    } else if (list[i] == ',') {
      items.push_back(trimmed(list.substr(start, i - start)));
      start = i + 1;
    }
  }
  items.push_back(trimmed(list.substr(start)));
  std::erase(items, std::string_view());  // Scripts that build a list often leave a comma over.
  return items;
}

std::string device_named(std::string_view text, const std::string& origin) {
  const std::string name = ascii_lowercase(text);
  if (name == "cpu") return "cpu";
  // llama.cpp's names say how it was built, so a command copied from another machine still means GPU N.
  for (const std::string backend : {"cuda", "rocm", "vulkan"}) {
    if (name == backend + "_host") return "cpu";
    if (const auto number = number_after(backend, name)) return fmt::format("gpu:{}", *number);
  }
  for (const std::string_view prefix : {"hip:", "cuda:"}) {
    if (const auto number = number_after(prefix, name)) return fmt::format("{}{}", prefix, *number);
  }
  fail("{}: unknown device \"{}\"; use cpu, hip:N or cuda:N, or llama.cpp's ROCmN, CUDAN or VulkanN", origin,
       printable(text));
}

Override parse_override(std::string_view item) {
  const std::string origin = "-ot " + printable(item);
  const size_t equals = item.rfind('=');  // A lookahead has one too.
  if (equals == std::string_view::npos)
    fail("{}: it names no device; write REGEX=DEVICE, as in exps=CPU", origin);
  if (equals == 0) fail("{}: it has no pattern; write REGEX=DEVICE, as in exps=CPU", origin);
  return {NamePattern(trimmed(item.substr(0, equals)), origin),
          {device_named(trimmed(item.substr(equals + 1)), origin), origin}};
}

}  // namespace

HandPlacement place_by_overrides(const std::vector<std::string>& values, const Program& program) {
  std::vector<Override> overrides;
  for (const std::string& value : values) {
    const std::vector<std::string_view> items = split_list(value);
    if (items.empty()) fail("-ot \"{}\" is empty; write REGEX=DEVICE, as in exps=CPU", printable(value));
    for (const std::string_view item : items) overrides.push_back(parse_override(item));
  }

  HandPlacement placement;
  const std::vector<const Weight*> weights = program.weights();
  for (const auto& [pattern, place] : overrides) {
    bool matched = false;
    for (const Weight* weight : weights) {
      if (!pattern.found_in(source_tensor_name(*weight))) continue;
      matched = true;
      placement.tensors.try_emplace(weight->name, place);
    }
    if (!matched) log_warning("{} matches no tensor; `ruddle inspect --tensors` lists them", place.origin);
  }
  return placement;
}

}  // namespace ruddle
