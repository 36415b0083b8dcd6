#include "placement/rules/tensor_overrides.h"

#include <gmock/gmock.h>

#include "unit/rules/placing_test.h"

namespace ruddle {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Overrides : public PlacingTest {
 protected:
  void place(const std::vector<std::string>& values) { placed = place_by_overrides(values, model.program()); }
};

TEST_F(Overrides, TheFirstPatternFoundInANameWins) {
  place({R"(blk\.1\.ffn_up=CUDA1, exps = CPU,)", "up_exps=ROCm0"});
  EXPECT_EQ(device_of("blk.1.ffn_up_exps.weight"), "gpu:1");
  EXPECT_EQ(device_of("blk.2.ffn_up_exps.weight"), "cpu");
  EXPECT_EQ(device_of("blk.2.ffn_up_shexp.weight"), "auto");
  EXPECT_EQ(placed.tensors.at("blk.2.ffn_up_exps.weight").origin, "-ot exps = CPU");
  EXPECT_THAT(placed.layers, IsEmpty());
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Overrides, KnowsBothProgramsDevicesInAnyCase) {
  for (const auto& [name, device] : std::map<std::string, std::string>{{"CPU", "cpu"},
                                                                       {"CUDA_Host", "cpu"},
                                                                       {"rocm_host", "cpu"},
                                                                       {"cuda0", "gpu:0"},
                                                                       {"ROCm12", "gpu:12"},
                                                                       {"Vulkan1", "gpu:1"},
                                                                       {"HIP:1", "hip:1"},
                                                                       {"cuda:2", "cuda:2"}}) {
    place({"token_embd=" + name});
    EXPECT_EQ(device_of("token_embd.weight"), device) << name;
  }
}

TEST_F(Overrides, PatternsMayHoldCommasAndEqualSigns) {
  place({R"(blk\.[0,2]{1,2}\.ffn_norm=CPU,^output(?=_norm)=CUDA0,\[|token=CPU,^output\.=CPU)"});
  EXPECT_THAT(placed_tensors(), ElementsAre("blk.0.ffn_norm.weight", "blk.2.ffn_norm.weight", "output.weight",
                                            "output_norm.weight", "token_embd.weight"));
}

TEST_F(Overrides, DerivedWeightsFollowTheirSource) {
  place({R"(0\.attn_kv_b\.weight$=CPU)"});
  EXPECT_THAT(placed_tensors(), ElementsAre("blk.0.attn_kv_b.weight.keys", "blk.0.attn_kv_b.weight.values"));
}

TEST_F(Overrides, WarnsOfAPatternThatMatchesNothing) {
  place({"experts=CPU"});
  EXPECT_TRUE(placed.empty());
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("-ot experts=CPU matches no tensor")));
}

TEST_F(Overrides, NamesABadValue) {
  const auto error = [&](const std::string& value) { return error_of([&] { place({value}); }); };
  EXPECT_THAT(error(" ,"), HasSubstr("is empty"));
  EXPECT_THAT(error("exps,attn=CPU"), HasSubstr("-ot exps: it names no device"));
  EXPECT_THAT(error("=CPU"), HasSubstr("-ot =CPU: it has no pattern"));
  EXPECT_THAT(error("*exps=CPU"), HasSubstr("-ot *exps=CPU: \"*exps\" is not a regular expression"));
  EXPECT_THAT(error(R"((.*)*(.*)*\d\d\d=CPU)"), HasSubstr("takes too long"));
  for (const std::string device : {"", "GPU", "CUDA", "cuda:-1", "ROCm1x", "hip:99999999999"})
    EXPECT_THAT(error("exps=" + device), HasSubstr("unknown device \"" + device + "\""));
}

}  // namespace
}  // namespace ruddle
