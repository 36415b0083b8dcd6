#include "placement/rules/rule_file.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <fstream>

#include "base/environment.h"
#include "unit/mutation.h"
#include "unit/rules/placing_test.h"

namespace ruddle {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

using Strings = std::vector<std::string>;

// A rule on one line.
std::string rule(const std::string& match, const std::string& device, const std::string& more = "") {
  return "- {match: {" + match + "}, replace: {kwargs: {generate_device: '" + device + "'}}" + more + "}\n";
}

std::string transfers(const std::string& map, const std::string& name = "^model$") {
  return "- {match: {name: " + name + "}, replace: {kwargs: {transfer_map: " + map + "}}}\n";
}

constexpr std::string_view kOrdinaryFile = R"(# Experts in RAM.
- match:
    name: "^model\\.layers\\..*\\.mlp\\.experts$"
  replace:
    class: ktransformers.operators.experts.KTransformersExperts
    kwargs:
      generate_device: cpu
      prefill_device: "cuda"
      generate_op: "KExpertsCPU"
  recursive: False

- match:
    name: '^model$'  # The whole decoder.
  replace:
    kwargs:
      transfer_map:
        2: "cuda:1"
- match:
    class: torch.nn.Linear
  replace:
    kwargs:
      generate_device: cuda
)";

class RuleFile : public PlacingTest {
 protected:
  void place(std::string_view text) {
    std::ofstream(folder_ / "rules.yaml", std::ios::binary) << text;
    placed = place_by_rules(folder_ / "rules.yaml", model);
  }
  std::string error(std::string_view text) {
    return error_of([&] { place(text); });
  }
  Strings layer_devices() const {
    Strings devices(model.info().layers, "auto");
    for (const auto& [layer, place] : placed.layers) devices.at(layer) = place.device;
    return devices;
  }
  std::string summary() const {
    std::string text;
    for (const auto& [name, place] : placed.tensors) text += name + place.device + place.origin + "\n";
    for (const auto& [layer, place] : placed.layers) text += place.device + place.origin + "\n";
    return text;
  }

 private:
  ScratchFolder folder_;
};

TEST_F(RuleFile, ReadsAnOrdinaryFile) {
  place(kOrdinaryFile);
  EXPECT_EQ(device_of("blk.1.ffn_down_exps.weight"), "cpu");
  EXPECT_EQ(placed.tensors.at("blk.1.ffn_down_exps.weight").origin, "rules.yaml, line 2");
  EXPECT_EQ(device_of("output.weight"), "gpu:0");
  EXPECT_EQ(device_of("output_norm.weight"), "auto");
  EXPECT_THAT(layer_devices(), ElementsAre("gpu:0", "gpu:0", "gpu:1"));
  EXPECT_EQ(placed.layers.at(2).origin, "rules.yaml, line 17");
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(RuleFile, ReadsItHoweverItWasSaved) {
  place(kOrdinaryFile);
  const std::string expected = summary();
  const auto with_line_ends = [](const std::string& end) {
    std::string text;
    for (const char letter : kOrdinaryFile) text += letter == '\n' ? end : std::string(1, letter);
    return text;
  };
  std::string little = "\xFF\xFE", big = "\xFE\xFF";
  for (const char letter : with_line_ends("\r\n")) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  const std::string plain(kOrdinaryFile);
  for (const std::string& text :
       {with_line_ends("\r\n"), with_line_ends("  \n"), with_line_ends("\t\n"), with_line_ends(" \t\r\n"),
        with_line_ends("\t#\tcaf\xC3\xA9\n"), with_line_ends(" # caf\xE9\n"), plain + "\t# The end.\n\t",
        "\xEF\xBB\xBF" + plain, little, big, plain.substr(0, plain.size() - 1), "--- " + plain + "...\n",
        plain + "---\n"}) {
    EXPECT_EQ(error(text), "") << text;
    EXPECT_EQ(summary(), expected) << text;
  }
}

TEST_F(RuleFile, TheFirstMatchWinsAndHiddenRulesAreQuiet) {
  place(rule(R"(name: '1\.self_attn\.(?!kv_)')", "cuda:1") + rule("name: o_proj", "CPU") +
        rule("name: o_proj", "cuda"));
  EXPECT_THAT(placed_tensors(), ElementsAre("blk.0.attn_output.weight", "blk.1.attn_output.weight",
                                            "blk.1.attn_q.weight", "blk.2.attn_output.weight"));
  EXPECT_EQ(device_of("blk.1.attn_output.weight"), "gpu:1");
  EXPECT_EQ(device_of("blk.2.attn_output.weight"), "cpu");
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(RuleFile, AMatchWithoutADeviceLeavesTheModuleAutomatic) {
  place("- {match: {name: lm_head}, replace: {class: a.B, kwargs: {prefill_device: cpu, bits: [4]}}}\n" +
        rule("name: lm_head", "cpu"));
  EXPECT_TRUE(placed.empty());
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(RuleFile, NameAndClassMustBothHold) {
  place(rule(R"(name: 'layers\.0', class: some.where.DeepseekV3RMSNorm)", "cpu"));
  EXPECT_THAT(placed_tensors(),
              ElementsAre("blk.0.attn_kv_a_norm.weight", "blk.0.attn_norm.weight", "blk.0.ffn_norm.weight"));
}

TEST_F(RuleFile, RecursiveFalseClosesAModuleAndPlacesAllOfIt) {
  const std::string inner = rule("name: up_proj", "cuda");
  place(inner + rule(R"(name: '0\.mlp$')", "cpu", ", recursive: False"));
  EXPECT_EQ(device_of("blk.0.ffn_up.weight"), "cpu");
  EXPECT_EQ(device_of("blk.0.ffn_down.weight"), "cpu");
  EXPECT_EQ(device_of("blk.1.ffn_up_shexp.weight"), "gpu:0");
  place(inner + rule(R"(name: '0\.mlp$')", "cpu"));
  EXPECT_EQ(device_of("blk.0.ffn_up.weight"), "gpu:0");
  EXPECT_EQ(device_of("blk.0.ffn_down.weight"), "auto");
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(RuleFile, AnOperatorForExpertsOwnsThem) {
  const std::string linears = rule("class: Linear", "cuda");
  place("- {match: {name: \\.experts$}, replace: {class: a.B, kwargs: {generate_device: cpu}}}\n" + linears);
  EXPECT_EQ(device_of("blk.1.ffn_up_exps.weight"), "cpu");
  place(rule("name: \\.experts$", "cpu") + linears);
  EXPECT_EQ(device_of("blk.1.ffn_up_exps.weight"), "gpu:0");
  place(rule("name: \\.experts$", "cpu"));
  EXPECT_EQ(device_of("blk.1.ffn_up_exps.weight"), "cpu");
}

TEST_F(RuleFile, ALayersExpertsCannotBeParted) {
  const std::string some = rule(R"(name: 'experts\.[01]$')", "cuda");
  EXPECT_THAT(error(some), AllOf(StartsWith("rules.yaml, line 1: "), HasSubstr("one tensor")));
  EXPECT_THAT(error(some + rule("name: \\.experts$", "cpu")),
              AllOf(StartsWith("rules.yaml, line 2: "), HasSubstr("experts.2.gate_proj gets cpu")));
}

TEST_F(RuleFile, ALayerGoesWithItsAttentionThenItsOwnRuleThenTheTransfers) {
  model = NarrowModel{.architecture = "llama", .layers = 6}.load();
  place(transfers("{4: cpu, 2: 'cuda:2'}") + rule(R"(name: '[03]\.self_attn$')", "cuda:1") +
        rule(R"(name: 'layers\.[35]$')", "cuda:3"));
  EXPECT_THAT(layer_devices(), ElementsAre("gpu:1", "gpu:1", "gpu:2", "gpu:1", "cpu", "gpu:3"));
  EXPECT_THAT(placed.tensors, IsEmpty());
}

TEST_F(RuleFile, BothLayoutsOfLatentAttentionFollowTheirModule) {
  const std::string text = rule(R"(name: '0\.self_attn\.kv_b_proj')", "cpu");
  place(text);
  EXPECT_THAT(placed_tensors(), ElementsAre("blk.0.attn_kv_b.weight.keys", "blk.0.attn_kv_b.weight.values"));
  model = NarrowModel{.architecture = "deepseek2",
                      .keys = {"attention.key_length_mla=int:4", "attention.value_length_mla=int:2"}}
              .load();
  place(text);
  EXPECT_THAT(placed_tensors(), ElementsAre("blk.0.attn_k_b.weight", "blk.0.attn_v_b.weight"));
}

TEST_F(RuleFile, ATiedTableGoesWithTheOutput) {
  model = NarrowModel{.architecture = "qwen3", .tied = true}.load();
  place(rule("name: embed_tokens", "cpu") + rule("name: lm_head", "cuda"));
  EXPECT_THAT(placed_tensors(), ElementsAre("token_embd.weight"));
  EXPECT_EQ(device_of("token_embd.weight"), "gpu:0");
  EXPECT_THAT(notes, ElementsAre(AllOf(HasSubstr("line 1"), HasSubstr("lm_head"))));
}

TEST_F(RuleFile, KnowsTheModulesOfEveryArchitecture) {
  struct Case {
    NarrowModel model;
    std::string prefix;
    std::string block;
  };
  for (const auto& [narrow, prefix, block] :
       std::vector<Case>{{{"llama"}, "Llama", "MLP"},
                         {{"llama"}, "Mistral", "MLP"},
                         {{"llama", 3, 4}, "Mixtral", "SparseMoeBlock"},
                         {{"qwen2"}, "Qwen2", "MLP"},
                         {{"qwen2moe", 3, 4}, "Qwen2Moe", "SparseMoeBlock"},
                         {{"qwen3"}, "Qwen3", "MLP"},
                         {{"qwen3moe", 3, 4}, "Qwen3Moe", "SparseMoeBlock"},
                         {{"deepseek2", 3, 4}, "DeepseekV2", "MoE"},
                         {{"deepseek2", 3, 4}, "DeepseekV3", "MoE"}}) {
    SCOPED_TRACE(prefix);
    model = narrow.load();
    const std::string family = "class: " + prefix;
    place(rule(family + block, "cuda:1", ", recursive: no") + rule(family + "Attention", "cuda:2") +
          rule(family + "RMSNorm", "cuda:3") + rule("class: torch.nn.Linear", "cuda:4") +
          rule("class: torch.nn.Embedding", "cpu") + rule(family + "RotaryEmbedding", "cpu") +
          rule(family + "DecoderLayer", "cpu") + rule(family + "Model", "cpu"));
    EXPECT_EQ(placed.tensors.size(), model.program().weights().size());
    EXPECT_EQ(device_of(narrow.experts > 0 ? "blk.1.ffn_up_exps.weight" : "blk.1.ffn_up.weight"), "gpu:1");
    EXPECT_THAT(layer_devices(), ElementsAre("gpu:2", "gpu:2", "gpu:2"));
    EXPECT_EQ(device_of("blk.1.ffn_norm.weight"), "gpu:3");
    EXPECT_EQ(device_of("blk.1.attn_q.weight"), "gpu:4");
    EXPECT_THAT(warnings, IsEmpty());
  }
}

TEST_F(RuleFile, OnlyDeepSeeksRouterIsNoLinear) {
  const std::string text = rule("class: Linear", "cuda") + rule("class: MoEGate", "cpu");
  place(text);
  EXPECT_EQ(device_of("blk.1.ffn_gate_inp.weight"), "cpu");
  EXPECT_EQ(device_of("blk.1.exp_probs_b.bias"), "cpu");
  model = NarrowModel{.architecture = "qwen3moe", .experts = 4}.load();
  place(text);
  EXPECT_EQ(device_of("blk.1.ffn_gate_inp.weight"), "gpu:0");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("line 2: the rule matches nothing")));
}

TEST_F(RuleFile, FollowsAnchorsAndMerges) {
  place(R"(- match: {name: lm_head}
  replace: {kwargs: &ram {generate_device: cpu, <<: *ram}}
- match: {name: embed_tokens}
  replace: {kwargs: {<<: *ram}}
- match: {name: model.norm}
  replace: {kwargs: {<<: [*ram], generate_device: cuda}}
)");
  EXPECT_EQ(device_of("token_embd.weight"), "cpu");
  EXPECT_EQ(device_of("output_norm.weight"), "gpu:0");
}

TEST_F(RuleFile, WarnsOfWhatHasNoEffect) {
  for (const auto& [text, warning] : std::vector<std::pair<std::string, std::string>>{
           {rule("name: ffn_up", "cpu"), "has no module named \"ffn_up\""},
           {rule("class: a.MixtralAttention", "cpu"), "has no module of class a.MixtralAttention"},
           {rule("name: mlp$", "cpu"), "matches model.layers.0.mlp but no weights"},
           {rule("name: ^model$", "cpu"), "matches model but no weights"},
           {transfers("{3: cpu}"), "names layer 3, but this model's last is 2"},
           {transfers("{1: cpu}", "lm_head"), "transfer_map has no effect"},
           {"- {match: {name: .}, replace: {kwargs: {generate_devcie: cpu}}}",
            "did you mean generate_device"},
           {"- {match: {name: .}, replace: {kwargs: {recursive: no}}}", "recursive has no effect"}}) {
    warnings.clear();
    place("# A comment.\n" + text);
    EXPECT_THAT(warnings, ElementsAre(AllOf(StartsWith("rules.yaml, line 2: "), HasSubstr(warning))));
  }
}

TEST_F(RuleFile, AnErrorGivesItsLine) {
  struct Case {
    std::string text;
    int line;
    std::string problem;
  };
  const std::string good = rule("name: lm_head", "cpu");
  const std::string kwargs = "- match:\n    name: ^model$\n  replace:\n    kwargs:\n";
  const std::vector<Case> cases = {
      {"# Nothing.\n", 1, "no rules"},
      {"[]", 1, "no rules"},
      {"\nmatch:\n  name: a\n", 2, "the file is a map, not a list"},
      {good + "- match:\n    name: a: b\n", 3, "not valid YAML"},
      {good + "- match:\n    name: \"a\\.b\"\n", 3, "double each backslash"},
      {good + "- match:\n\tname: a\n", 3, "indent"},
      {good + "---\n" + good, 3, "outside the list"},
      {"  " + good + good, 2, "outside the list"},
      {good + "- lm_head\n", 2, "the rule is \"lm_head\""},
      {good + "- replace: {}\n", 2, "no match"},
      {good + "- match: {name: a}\n", 2, "no replace"},
      {good + "- replace: {}\n  mach: {name: a}\n", 3, "unknown key \"mach\" in the rule"},
      {good + "- match:\n    nmae: a\n", 3, "unknown key \"nmae\" in match"},
      {kwargs + "    generate_device: cpu\n", 5, "unknown key \"generate_device\" in replace"},
      {kwargs + "  match:\n    name: a\n", 5, "\"match\" twice"},
      {good + "- match:\n\n  replace: {}\n", 2, "neither name nor class"},
      {good + "- match: lm_head\n", 2, "match is \"lm_head\""},
      {good + "- match:\n    name: [0-9]\n", 3, "name is a list"},
      {good + "- match:\n    class:\n  replace: {}\n", 3, "class is empty"},
      {good + "- match:\n    name: (a\n", 3, "\"(a\" is not a regular expression"},
      {good + rule(R"(name: '(.*)*(.*)*\d\d\d')", "cpu"), 2, "takes too long"},
      {good + rule("name: a", "cpu", ", recursive: Flase"), 2, "recursive is \"Flase\""},
      {kwargs + "      generate_device: xpu\n", 5, "the device is \"xpu\""},
      {kwargs + "      generate_device: cuda:-1\n", 5, "the device is \"cuda:-1\""},
      {kwargs + "      generate_device:\n" + good, 5, "the device is empty"},
      {kwargs + "      transfer_map: [30]\n", 5, "transfer_map is a list"},
      {kwargs + "      transfer_map:\n        ten: cpu\n", 6, "the key \"ten\""},
      {kwargs + "      transfer_map:\n        1: cpu\n        2: gpu\n", 7, "the device is \"gpu\""}};
  for (const auto& [text, line, problem] : cases) {
    EXPECT_THAT(error(text),
                AllOf(StartsWith(fmt::format("rules.yaml, line {}: ", line)), HasSubstr(problem)))
        << text;
  }
  EXPECT_THAT(error(std::string(100'000, '[')), HasSubstr("not valid YAML"));
  EXPECT_THAT(error_of([&] { place_by_rules("absent.yaml", model); }), HasSubstr("absent.yaml"));
}

RC_GTEST_FIXTURE_PROP(RuleFile, ADamagedFileIsReadOrRefusedWithALine, ()) {
  for (int round = 0; round < 5; ++round) {
    const std::string message = error(mutated(std::string(kOrdinaryFile), kOrdinaryFile.size()));
    RC_ASSERT(message.empty() || message.starts_with("rules.yaml, line "));
  }
}

// ktransformers' own files, on models with the real numbers of layers and experts.
class StockRules : public RuleFile {
 protected:
  void SetUp() override {
    const auto data = environment_variable("RUDDLE_TEST_DATA");
    if (data) folder_ = Path(*data) / "rules";
    if (!data || !exists(folder_)) GTEST_SKIP() << "RUDDLE_TEST_DATA has no rules folder";
  }

  void place_stock(const std::string& name, const NarrowModel& narrow) {
    model = narrow.load();
    placed = place_by_rules(folder_ / name, model);
    EXPECT_THAT(warnings, IsEmpty());
    EXPECT_EQ(device_of("token_embd.weight"), "cpu");
    for (const Weight* weight : model.program().weights()) {
      if (weight->name.find("_exps") != std::string::npos) EXPECT_EQ(device_of(weight->name), "cpu");
    }
  }
  static Strings split_at(int layer, int layers, const std::string& rest) {
    Strings devices(layer, "gpu:0");
    devices.resize(layers, rest);
    return devices;
  }

  const NarrowModel r1{.architecture = "deepseek2",
                       .layers = 61,
                       .experts = 256,
                       .keys = {"leading_dense_block_count=int:3", "attention.q_lora_rank=int:4"}};

 private:
  Path folder_;
};

TEST_F(StockRules, DeepSeekV3OnOneCard) {
  place_stock("DeepSeek-V3-Chat-rocm.yaml", r1);
  EXPECT_EQ(layer_devices(), Strings(61, "gpu:0"));
  EXPECT_EQ(device_of("output.weight"), "cpu");
  EXPECT_EQ(device_of("blk.60.ffn_up_shexp.weight"), "gpu:0");
  EXPECT_EQ(device_of("blk.60.attn_kv_b.weight.keys"), "auto");
}

TEST_F(StockRules, DeepSeekV3OnTwoCards) {
  place_stock("DeepSeek-V3-Chat-multi-gpu.yaml", r1);
  EXPECT_EQ(layer_devices(), split_at(30, 61, "gpu:1"));
  EXPECT_EQ(placed.tensors.size(), model.program().weights().size());
  EXPECT_EQ(device_of("blk.29.ffn_gate_inp.weight"), "gpu:0");
  EXPECT_EQ(device_of("blk.30.attn_kv_b.weight.keys"), "gpu:1");
  EXPECT_EQ(device_of("output.weight"), "gpu:1");
}

TEST_F(StockRules, DeepSeekV2LitePartlyOnTheCpu) {
  place_stock("DeepSeek-V2-Lite-Chat-gpu-cpu.yaml", {"deepseek2", 27, 64});
  EXPECT_EQ(layer_devices(), split_at(10, 27, "cpu"));
  EXPECT_EQ(device_of("output_norm.weight"), "cpu");
  EXPECT_EQ(device_of("output.weight"), "gpu:0");
}

TEST_F(StockRules, Mixtral) {
  place_stock("Mixtral.yaml", {"llama", 32, 8});
  EXPECT_EQ(layer_devices(), Strings(32, "gpu:0"));
  EXPECT_EQ(device_of("blk.31.ffn_gate_inp.weight"), "gpu:0");
}

TEST_F(StockRules, Qwen3Moe) {
  place_stock("Qwen3Moe-serve.yaml", {"qwen3moe", 48, 128});
  EXPECT_EQ(layer_devices(), Strings(48, "gpu:0"));
  EXPECT_EQ(placed.tensors.size(), model.program().weights().size());
}

}  // namespace
}  // namespace ruddle
