#include "models/model.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <fstream>

#include "formats/gguf_writer.h"
#include "models/family.h"
#include "unit/mutation.h"
#include "unit/scratch.h"

namespace ruddle {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// A two-layer qwen3 with only its required tensors, to be altered and then loaded.
class TinyModel {
 public:
  TinyModel() {
    metadata.set("general.architecture", MetadataValue::string("qwen3"));
    for (const char* assignment :
         {"block_count=int:2", "context_length=int:64", "embedding_length=int:32",
          "feed_forward_length=int:48", "attention.head_count=int:4", "attention.head_count_kv=int:2",
          "attention.layer_norm_rms_epsilon=float:1e-6"}) {
      metadata.apply_override(std::string("qwen3.") + assignment);
    }
    const Family& family = family_of_architecture("qwen3");
    for (const TensorSpec& spec : family.tensors(read_hyperparameters(metadata, family, 4))) {
      if ((spec.flags & TensorSpec::kOptional) != 0) continue;
      tensors.push_back({spec.name, WeightType::kF16, {spec.shape.rbegin(), spec.shape.rend()}});
    }
  }

  Path write() const {
    GgufWriter writer(folder_ / "tiny.gguf", metadata, tensors);
    for (const GgufWriter::Tensor& tensor : tensors) writer.write(std::vector<std::byte>(tensor.bytes()));
    writer.commit();
    return folder_ / "tiny.gguf";
  }
  Model load(std::vector<std::string> overrides = {}) const {
    return Model(Gguf(write(), {.overrides = std::move(overrides)}));
  }
  std::string error(const std::vector<std::string>& overrides = {}) const {
    return error_of([&] { load(overrides); });
  }

  Metadata metadata;
  std::vector<GgufWriter::Tensor> tensors;

 private:
  ScratchFolder folder_;
};

TEST(Model, RecordsSixOpsALayerOverSharedBuffers) {
  const Model model = TinyModel().load();
  EXPECT_EQ(model.program().ops.size(), 1 + 2 * 6 + 3);
  EXPECT_EQ(model.program().buffers.size(), 6);
  EXPECT_EQ(model.program().cache_layers.size(), 2);
  EXPECT_EQ(model.program().weights().size(), model.gguf().tensors().size());
  EXPECT_EQ(model.info().description, "qwen3 16K F16");
  EXPECT_EQ(model.info().trained_context, 64);
}

TEST(Model, NamesAMissingMisshapenOrUnknownTensor) {
  TinyModel tiny;
  tiny.tensors.push_back({"blk.2.attn_q.weight", WeightType::kF16, {32, 32}});
  EXPECT_THAT(tiny.error(), AllOf(HasSubstr("tiny.gguf"), HasSubstr("blk.2.attn_q.weight is unknown")));
  tiny.tensors.pop_back();
  tiny.tensors.back().shape = {9};
  EXPECT_THAT(tiny.error(),
              HasSubstr("blk.1.attn_k_norm.weight has shape [9], but the model's sizes call for [8]"));
  tiny.tensors.pop_back();
  EXPECT_THAT(tiny.error(), HasSubstr("blk.1.attn_k_norm.weight is missing"));
  tiny.tensors.clear();
  EXPECT_THAT(tiny.error(), HasSubstr("no weights"));
}

TEST(Model, NamesABadHyperparameter) {
  TinyModel tiny;
  for (const std::string assignment :
       {"block_count=int:0", "block_count=int:99999999999", "block_count=str:two", "context_length=int:-1",
        "attention.head_count=int:0", "attention.head_count_kv=int:3", "attention.value_length=int:4",
        "attention.layer_norm_rms_epsilon=float:nan", "rope.dimension_count=int:10",
        "rope.dimension_count=int:7", "rope.freq_base=float:0", "rope.scaling.type=str:longrope",
        "rope.scaling.factor=float:inf"}) {
    EXPECT_THAT(tiny.error({"qwen3." + assignment}),
                HasSubstr("qwen3." + assignment.substr(0, assignment.find('='))));
  }
  EXPECT_THAT(tiny.error({"general.architecture=str:mamba"}),
              AllOf(HasSubstr("mamba"), HasSubstr("llama, qwen2")));
  EXPECT_THAT(tiny.error({"qwen3.expert_count=int:8"}), HasSubstr("8 experts"));
  tiny.metadata.erase("qwen3.context_length");
  EXPECT_THAT(tiny.error(), HasSubstr("--override-kv qwen3.context_length=int:"));
}

TEST(Model, NeverSamplesPadding) {
  TinyModel tiny;
  const auto choices_with = [&](MetadataValue::Strings tokens) {
    tiny.metadata.set("tokenizer.ggml.tokens", MetadataValue::strings(std::move(tokens)));
    return tiny.load().program().sample()->choices;
  };
  EXPECT_EQ(choices_with({"a", "b", "c", "d"}), 4);
  EXPECT_EQ(choices_with({"a", "b", "c"}), 3);
  EXPECT_EQ(choices_with({"a", "b", "[PAD2]", "[PAD3]"}), 2);
  EXPECT_THAT(error_of([&] { choices_with({"a", "b", "c", "d", "e"}); }), HasSubstr("only 4 rows"));
}

TEST(Model, YarnStretchesTheContext) {
  const Model model =
      TinyModel().load({"qwen3.rope.scaling.type=str:yarn", "qwen3.rope.scaling.factor=float:4"});
  EXPECT_EQ(model.info().trained_context, 256);
}

TEST(Model, TakesOnlySoundSamplingDefaults) {
  const Model model = TinyModel().load(
      {"general.sampling.temp=float:0.5", "general.sampling.top_k=int:20", "general.sampling.top_p=float:7"});
  EXPECT_EQ(model.sampling_defaults().temperature, 0.5);
  EXPECT_EQ(model.sampling_defaults().top_k, 20);
  EXPECT_EQ(model.sampling_defaults().top_p, std::nullopt);
}

RC_GTEST_PROP(Model, ADamagedFileIsRefusedOrGivesAConsistentProgram, ()) {
  static const TinyModel kTiny;
  static const Path kPath = kTiny.write();
  static const std::string kBytes = read_file(kPath);
  for (int round = 0; round < 10; ++round) {
    std::ofstream(kPath, std::ios::binary) << mutated(kBytes, kBytes.rfind(".weight"));
    error_of([&] {
      const Model model{Gguf(kPath)};
      for (const Weight* weight : model.program().weights()) {
        RC_ASSERT(weight->bytes() == model.gguf().find_tensor(weight->name)->data.size());
      }
      const Program& program = model.program();
      RC_ASSERT(2 * std::ssize(program.ropes[0].frequencies) <= program.cache_layers[0].head_size);
    });
  }
}

}  // namespace
}  // namespace ruddle
