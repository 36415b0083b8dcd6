// Narrow models of every architecture, and a fixture that keeps the log.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "base/log.h"
#include "formats/gguf_writer.h"
#include "models/family.h"
#include "models/model.h"
#include "placement/hand_placement.h"
#include "unit/scratch.h"

namespace ruddle {

struct NarrowModel {
  std::string architecture;
  int layers = 3;
  int experts = 0;
  bool tied = false;
  std::vector<std::string> keys;  // Such as "leading_dense_block_count=int:3".

  Model load() const {
    Metadata metadata;
    metadata.set("general.architecture", MetadataValue::string(architecture));
    const auto set = [&](const std::vector<std::string>& assignments) {
      for (const std::string& assignment : assignments)
        metadata.apply_override(architecture + "." + assignment);
    };
    set({"block_count=int:" + std::to_string(layers), "expert_count=int:" + std::to_string(experts),
         "expert_used_count=int:2", "context_length=int:64", "embedding_length=int:8",
         "feed_forward_length=int:4", "attention.head_count=int:2",
         "attention.layer_norm_rms_epsilon=float:1e-6"});
    if (architecture == "deepseek2") {
      set({"attention.key_length=int:4", "attention.value_length=int:2", "rope.dimension_count=int:2",
           "attention.kv_lora_rank=int:4", "leading_dense_block_count=int:1", "expert_shared_count=int:1"});
    }
    set(keys);

    const Family& family = family_of_architecture(architecture);
    std::vector<GgufWriter::Tensor> tensors;
    for (const TensorSpec& spec : family.tensors(read_hyperparameters(metadata, family, 4))) {
      if (spec.name == kRopeDivisorsName || (tied && spec.name == "output.weight")) continue;
      tensors.push_back({spec.name, WeightType::kF16, {spec.shape.rbegin(), spec.shape.rend()}});
    }
    static const ScratchFolder kFolder;
    static int count = 0;
    const Path path = kFolder / (std::to_string(count++) + ".gguf");
    GgufWriter writer(path, metadata, tensors);
    for (const GgufWriter::Tensor& tensor : tensors) writer.write(std::vector<std::byte>(tensor.bytes()));
    writer.commit();
    return Model(Gguf(path), Model::Use::kPlanning);
  }
};

class PlacingTest : public testing::Test {
 protected:
  PlacingTest() {
    set_log_sink([this](LogLevel level, std::string_view line) {
      (level == LogLevel::kWarning ? warnings : notes).emplace_back(line);
    });
  }
  ~PlacingTest() override { set_log_sink({}); }

  std::string device_of(const std::string& tensor) const {
    return placed.tensors.contains(tensor) ? placed.tensors.at(tensor).device : "auto";
  }
  std::vector<std::string> placed_tensors() const {
    std::vector<std::string> names;
    names.reserve(placed.tensors.size());
    for (const auto& [name, place] : placed.tensors) names.push_back(name);
    return names;
  }

  Model model = NarrowModel{.architecture = "deepseek2", .experts = 4}.load();
  HandPlacement placed;
  std::vector<std::string> warnings;
  std::vector<std::string> notes;
};

}  // namespace ruddle
