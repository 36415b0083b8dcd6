// The flags that say by hand where a model's parts go.
#pragma once

#include <string>
#include <vector>

#include "cli/command_line.h"
#include "models/model.h"
#include "placement/plan.h"

namespace ruddle::cli {

struct PlacementFlags {
  std::string rule_file;
  std::vector<std::string> overrides;

  // Those that need no model go straight into the options.
  void add_to(CommandLine& line, PlanOptions& plan, HostingPolicy& hosting);
  // -ot wins over --cpu-moe, and that over the rules.
  HandPlacement read(const Model& model, const PlanOptions& plan) const;
};

}  // namespace ruddle::cli
