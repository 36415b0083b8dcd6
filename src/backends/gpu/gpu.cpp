#include "backends/gpu/gpu.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "backends/gpu/kernels/arguments.h"
#include "backends/gpu/kernels/layouts.h"
#include "base/elapsed.h"
#include "base/error.h"
#include "base/units.h"

namespace ruddle::gpu {

Gpu::Gpu(std::unique_ptr<Driver> driver, const Family& family, const Tuning& tuning, int compute_units,
         ImageSource images)
    : driver_(std::move(driver)),
      family_(family),
      tuning_(tuning),
      compute_units_(std::max(compute_units, 1)),
      images_(std::move(images)) {
  check_identity();
}

Kernel* Gpu::kernel(const std::string& module, const std::string& name) {
  LoadedModule& loaded = modules_[module];
  if (!loaded.handle) {
    loaded.image = images_(module);
    loaded.handle = driver_->load_module(loaded.image);
  }
  Kernel*& kernel = loaded.kernels[name];
  if (kernel == nullptr) kernel = driver_->find_kernel(loaded.handle.get(), name.c_str());
  return kernel;
}

// Kernels shaped for another family or wave size would run at full speed and compute garbage.
void Gpu::check_identity() {
  const Owned<std::byte> on_device = driver_->allocate(sizeof(Identity));
  const Owned<std::byte> on_host = driver_->allocate_pinned(sizeof(Identity));
  const IdentifyArguments arguments = {reinterpret_cast<Identity*>(on_device.get())};
  driver_->launch({kernel("probe", "identify"), {}, 64}, &arguments);
  driver_->download(on_host.get(), on_device.get(), sizeof(Identity));
  driver_->wait_for_all();
  Identity identity = {};
  std::memcpy(&identity, on_host.get(), sizeof identity);
  if (identity.family_id != family_.id || identity.wave_size != family_.wave_size) {
    fail(
        "the GPU computes wrongly: its kernels report family {} with waves of {}, but it is {} (family {}) "
        "with waves of {}; use --device cpu, and `ruddle doctor --test` to write a bug report",
        identity.family_id, identity.wave_size, family_.name, family_.id, family_.wave_size);
  }
}

double Gpu::measure_read_bandwidth() {
  const uint64_t blocks =
      std::max<uint64_t>(std::min(2 * kGiB, driver_->free_bytes() / 2) / kReadProbeBlockBytes, 1);
  const uint64_t bytes = blocks * kReadProbeBlockBytes;
  const Owned<std::byte> data = driver_->allocate(bytes);
  const Owned<std::byte> differences = driver_->allocate(sizeof(uint32_t));
  driver_->zero(data.get(), bytes);
  const ReadProbeArguments arguments = {reinterpret_cast<char*>(data.get()),
                                        reinterpret_cast<uint32_t*>(differences.get())};
  const Launch launch = {kernel("probe", "read_probe"), {static_cast<int>(blocks)}, kRowThreads};
  driver_->wait_for_all();

  // The best of a few passes, as the first ones run while the clocks are still rising.
  constexpr int kMostPasses = 20;
  constexpr double kEnoughSeconds = 0.25;
  double best = std::numeric_limits<double>::infinity(), spent = 0;
  for (int pass = 0; pass < kMostPasses && spent < kEnoughSeconds; ++pass) {
    const double seconds = seconds_to([&] {
      driver_->launch(launch, &arguments);
      driver_->wait_for_all();
    });
    best = std::min(best, seconds);
    spent += seconds;
  }
  return static_cast<double>(bytes) / best;
}

}  // namespace ruddle::gpu
