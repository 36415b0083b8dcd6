// Where the user wants tensors and layers. What is left out is placed automatically.
#pragma once

#include <map>
#include <string>

namespace ruddle {

struct Place {
  // "cpu"; "hip:N" or "cuda:N"; or "gpu:N", which is GPU N of any vendor.
  std::string device;
  std::string origin;  // For messages: "rules.yaml, line 12", or "-ot exps=CPU".
};

struct HandPlacement {
  std::map<std::string, Place> tensors;  // By GGUF name.
  std::map<int, Place> layers;           // A layer's cache, and those of its tensors that aren't named.

  bool empty() const { return tensors.empty() && layers.empty(); }
};

}  // namespace ruddle
