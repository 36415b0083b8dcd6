// Reads and checks a ktransformers rule file. Errors name the file and the line.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "models/name_pattern.h"
#include "placement/hand_placement.h"

namespace ruddle {

struct Rule {
  std::string origin;  // "rules.yaml, line 12"
  // At least one of these two.
  std::optional<NamePattern> name;
  std::optional<std::string> class_path;

  bool has_operator = false;       // replace.class is something other than "default".
  std::optional<Place> place;      // From generate_device.
  std::map<int, Place> transfers;  // From transfer_map: where the layers from each on go.
  bool recursive = true;
};

std::vector<Rule> read_rules(const Path& file);

}  // namespace ruddle
