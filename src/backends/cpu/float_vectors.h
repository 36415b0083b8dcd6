#pragma once

#include <unordered_map>
#include <vector>

#include "ops/program.h"

namespace ruddle::cpu {

// A Program's norms and biases as f32, whatever their type in the file.
class FloatVectors {
 public:
  explicit FloatVectors(const Program& program) {
    for (const Op& op : program.ops) {
      for (const Weight* weight : weights_of(op)) {
        if (weight->rows == 1) values_.emplace(weight, weight->to_floats());
      }
    }
  }

  const float* of(const Weight& weight) const { return values_.at(&weight).data(); }

 private:
  std::unordered_map<const Weight*, std::vector<float>> values_;
};

}  // namespace ruddle::cpu
