// The AMX kernel's logic, on emulated tiles. Where there are real ones, cpu_test.cpp runs it on those too.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/cpu_device.h"
#include "backends/harness/comparison.h"
#include "base/units.h"

namespace ruddle::emulated_tiles {
bool is_configured();  // Its header would bring in all of immintrin.h.
}

namespace ruddle::cpu {
namespace emulated_amx {
decltype(amx::try_multiply_many) try_multiply_many;
}

namespace {

using namespace harness;

std::atomic<int> products_on_tiles = 0;

void multiply_many(const WeightTile& tile, const ProjectionInput& input, void* panels, float* products) {
  if (emulated_amx::try_multiply_many(tile, input, panels, products)) {
    ++products_on_tiles;
  } else {
    avx2::kKernels.multiply_many(tile, input, panels, products);
  }
  EXPECT_FALSE(emulated_tiles::is_configured());
}

// The other kernels are AVX2's, so that the processor needs no VNNI.
class EmulatedDevice final : public Device {
 public:
  EmulatedDevice() { kernels_.multiply_many = multiply_many; }

  const DeviceInfo& info() const override { return plain_->info(); }
  Footprint footprint(const Program& program, const StepLimits& limits) const override {
    return plain_->footprint(program, limits);
  }
  std::unique_ptr<Backend> load(const Program& program, const StepLimits& limits) override {
    return std::make_unique<CpuBackend>(program, limits, kernels_, kThreads);
  }
  double measure_read_bandwidth() override { return plain_->measure_read_bandwidth(); }

 private:
  static constexpr int kThreads = 2;
  Kernels kernels_ = avx2::kKernels;
  std::unique_ptr<Device> plain_ = open_cpu_device({kThreads, "avx2"});
};

class EmulatedAmx : public testing::Test {
 protected:
  void SetUp() override {
    if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512vl"))
      GTEST_SKIP() << "the kernel's vector code needs AVX-512";
  }
};

TEST_F(EmulatedAmx, MatchesTheReference) {
  EmulatedDevice device;
  // Every format, ragged rows and channels, several panels of columns, a full pass, and experts.
  for (const char* filter : {"project Q rows=64", "project Q rows=20", "project Q4_K rows=513 rounded",
                             "gated _K rows=64", "experts gate=Q4_K rows=64"}) {
    products_on_tiles = 0;
    for (const Check& check : list_checks(Level::kStandard, filter))
      EXPECT_EQ(run_check(check, device), std::nullopt) << check.name;
    EXPECT_GT(products_on_tiles, 0) << filter;
  }
}

// `count` values that end where memory does.
template <class T>
T* before_a_hole(const ReservedMemory& memory, size_t count) {
  EXPECT_EQ(mprotect(memory.data() + kMiB, kMiB, PROT_NONE), 0);
  return reinterpret_cast<T*>(memory.data() + kMiB) - count;
}

TEST_F(EmulatedAmx, StaysWithinItsBuffersAndTakesOnlyQuantizedWeights) {
  constexpr int kRows = 13, kPaddedRows = round_up(kRows, kRowPadding), kChannels = 37, kStretches = 10;
  const ReservedMemory memories[] = {ReservedMemory(2 * kMiB), ReservedMemory(2 * kMiB),
                                     ReservedMemory(2 * kMiB), ReservedMemory(2 * kMiB)};
  auto* quantized = before_a_hole<QuantizedStretch>(memories[0], kPaddedRows * kStretches);
  auto* panels = before_a_hole<std::byte>(memories[1], kPanelBytes);
  auto* products = before_a_hole<float>(memories[2], kPaddedRows * kTileChannels);
  RandomData random(1);
  const std::vector<float> floats = random.normals(kPaddedRows * kStretches * kStretch);
  avx2::kKernels.quantize(floats.data(), kRows * kStretches, quantized);
  const ProjectionInput input{floats.data(), quantized, kStretches, kRows};

  for (const WeightFormat& format : weight_formats()) {
    const Weight weight = random.matrix(format.type, kChannels, kStretches * kStretch);
    auto* data = before_a_hole<uint8_t>(memories[3], weight.bytes());
    std::memcpy(data, weight.data, weight.bytes());
    const WeightTile tile{weight.type,          kChannels, weight.columns, weight.bytes() / kChannels, data,
                          data + weight.bytes()};
    ASSERT_EQ(emulated_amx::try_multiply_many(tile, input, panels, products), format.quantized)
        << format.name;
    if (!format.quantized) continue;
    std::vector<float> expected(kPaddedRows * kTileChannels);
    avx2::kKernels.multiply_few(tile, input, expected.data());
    for (int row = 0; row < kRows; ++row) {
      for (int at = row * kTileChannels; at < row * kTileChannels + kChannels; ++at)
        ASSERT_NEAR(products[at], expected[at], 1e-4) << format.name << " at " << at;
    }
  }
}

}  // namespace
}  // namespace ruddle::cpu
