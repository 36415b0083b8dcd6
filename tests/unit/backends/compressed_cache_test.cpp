// The harness holds every backend to the reference. Here the reference is held to its own f16 cache.
#include <gmock/gmock.h>

#include <cmath>

#include "backends/cpu/cpu_device.h"
#include "backends/harness/page_tables.h"
#include "backends/reference/reference_device.h"
#include "base/error.h"

namespace ruddle {
namespace {

using namespace harness;
using enum CacheType;

constexpr int kSize = 80;
constexpr int kHeads = 2;
constexpr int kExactRows = (1 + kRecentPages) * kPageTokens;
constexpr int kRows = kExactRows + 8;

// Two queries and one KV head, with no rope.
Program attention_over(const CacheLayer& layer) {
  const int width = (kHeads + (layer.shared_value_size > 0 ? 1 : 2)) * layer.head_size;
  return {{{"qkv", width}, {"out", kHeads * layer.value_size()}},
          {layer},
          {{}},
          {{RopeStore{.heads = kHeads}}, {Attention{.heads = kHeads, .scale = 0.1F, .out = 1}}}};
}

std::vector<float> attend(Device& device, const CacheLayer& layer, ExactCopies copies,
                          std::span<const float> qkv) {
  RandomData random(1);
  const PageTables tables({{0, kRows}}, copies, random);
  const Program program = attention_over(layer);
  const auto backend = device.load(program, tables.limits());
  backend->write_buffer(0, qkv);
  backend->run(tables.step({{0, kRows}}));
  return backend->read_buffer(1, kRows);
}

class ReferenceCache : public testing::Test {
 protected:
  std::vector<float> out(const CacheLayer& layer, ExactCopies copies = ExactCopies::kNone) const {
    return attend(*open_reference_device(), layer, copies, qkv);
  }

  // Relative to the f16 cache's out.
  double error(const CacheLayer& layer, ExactCopies copies = ExactCopies::kNone, int first_row = 0,
               int end_row = kRows) const {
    const std::vector<float> actual = out(layer, copies), expected = out({1, kSize});
    double errors = 0, squares = 0;
    for (int i = first_row * kHeads * kSize; i < end_row * kHeads * kSize; ++i) {
      errors += std::pow(actual[i] - expected[i], 2);
      squares += std::pow(expected[i], 2);
    }
    return std::sqrt(errors / squares);
  }

  static constexpr int kWidth = (kHeads + 2) * kSize;
  std::vector<float> qkv = RandomData(2).normals(kRows * kWidth);
};

TEST_F(ReferenceCache, ErrsByWhatEachTypeLoses) {
  for (const auto& [type, distortion] :
       {std::pair{kQ8, 3.6e-5}, {kQ4, 0.0115}, {kTurbo4, 0.0095}, {kTurbo3, 0.0345}, {kTurbo2, 0.1175}}) {
    const double loss = std::sqrt(distortion);
    EXPECT_NEAR(error({1, kSize, 0, kF16, type}), loss, 0.2 * loss);
    EXPECT_NEAR(error({1, kSize, 0, type, kF16}), 0.7 * loss, 0.3 * loss);
  }
}

TEST_F(ReferenceCache, IsExactUntilAPageLeavesTheWindow) {
  const CacheLayer layer{1, kSize, 0, kTurbo2, kTurbo2};
  EXPECT_LT(error(layer, ExactCopies::kAll, 0, kExactRows), 1e-3);
  EXPECT_GT(error(layer, ExactCopies::kAll, kExactRows, kExactRows + 1), 0.05);
}

TEST_F(ReferenceCache, OffsetsAndScalesChangeOnlyTheLoss) {
  CacheLayer layer{1, kSize, 0, kF16, kF16, RandomData(3).normals(kSize, 10), std::vector<float>(kSize, 1)};
  layer.key_scales[7] = 3;
  for (int row = 0; row < kRows; ++row) {
    for (int i = 0; i < kSize; ++i) qkv[row * kWidth + kHeads * kSize + i] += layer.key_offsets[i];
  }
  EXPECT_LT(error(layer), 5e-3);
  layer.key_type = kTurbo3;
  EXPECT_LT(error(layer), 0.2);
  EXPECT_GT(error({1, kSize, 0, kTurbo3}), 0.5);
}

TEST_F(ReferenceCache, SharedValuesAreTheKeysFirstChannels) {
  constexpr int kValueSize = 48;
  std::vector<float> without_values;
  for (auto row = qkv.begin(); row != qkv.end(); row += kWidth) {
    std::copy_n(row + kHeads * kSize, kSize, row + (kHeads + 1) * kSize);
    without_values.insert(without_values.end(), row, row + kWidth - kSize);
  }
  for (const CacheType type : {kF16, kTurbo3}) {
    const std::vector<float> whole = out({1, kSize, 0, type, type});
    std::vector<float> expected;
    for (auto head = whole.begin(); head != whole.end(); head += kSize)
      expected.insert(expected.end(), head, head + kValueSize);
    EXPECT_EQ(attend(*open_reference_device(), {1, kSize, kValueSize, type, type}, ExactCopies::kNone,
                     without_values),
              expected);
  }
}

class HostCacheOn : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Device> device =
      GetParam() == "reference" ? open_reference_device() : open_cpu_device({1, GetParam()});
};

INSTANTIATE_TEST_SUITE_P(Reference, HostCacheOn, testing::Values("reference"));
INSTANTIATE_TEST_SUITE_P(Cpu, HostCacheOn, testing::ValuesIn(cpu_instruction_sets()));

TEST_P(HostCacheOn, CountsCodesScalesAndExactPages) {
  const Program program{
      .cache_layers = {{4, 128, 0, kQ8, kTurbo3}, {2, 64}, {1, 576, 512, kTurbo2, kTurbo2}}};
  const size_t page = size_t{32} * (4 * (130 + 50) + 2 * 256 + 146);
  const size_t exact_page = size_t{32} * (4 * 512 + 1152);
  const StepLimits limits{.pages = 10, .exact_pages = 3};
  EXPECT_EQ(device->footprint(program, limits).cache_bytes, 10 * page + 3 * exact_page);
  const auto backend = device->load(program, limits);
  EXPECT_EQ(backend->page_bytes(PagePoolKind::kMain), page);
  EXPECT_EQ(backend->page_bytes(PagePoolKind::kExact), exact_page);
}

TEST_P(HostCacheOn, RefusesToCompressOtherHeadSizes) {
  const Program program = attention_over({1, 72, 0, kF16, kTurbo4});
  const auto refuses = testing::ThrowsMessage<Error>(testing::ContainsRegex("72 channels.*64, 80.*f16"));
  EXPECT_THAT([&] { device->footprint(program, {}); }, refuses);
  EXPECT_THAT([&] { device->load(program, {}); }, refuses);
}

TEST_P(HostCacheOn, KeepsZerosAndNansAndStaysFinite) {
  for (const CacheType type : {kQ8, kTurbo3}) {
    const auto last_out = [&](float value) {
      std::vector<float> qkv(kRows * (kHeads + 2) * kSize);
      qkv.back() = value;
      return attend(*device, {1, kSize, 0, type, type}, ExactCopies::kNone, qkv).back();
    };
    EXPECT_EQ(last_out(0), 0);
    EXPECT_TRUE(std::isnan(last_out(std::nanf(""))));
    EXPECT_THAT(last_out(1e9F), testing::AllOf(testing::Gt(1e3), testing::Lt(1e4)));
  }
}

}  // namespace
}  // namespace ruddle
