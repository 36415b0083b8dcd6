#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/drivers/driver.h"
#include "backends/gpu/tuning.h"

namespace ruddle::gpu {

// An opened card with its kernels.
class Gpu {
 public:
  // Gives the compiled image of a module, by name.
  using ImageSource = std::function<std::vector<std::byte>(std::string_view module)>;

  // Fails if the kernels disagree with `family` about the card.
  Gpu(std::unique_ptr<Driver> driver, const Family& family, const Tuning& tuning, int compute_units,
      ImageSource images);

  Driver& driver() const { return *driver_; }
  const Family& family() const { return family_; }
  const Tuning& tuning() const { return tuning_; }
  int compute_units() const { return compute_units_; }

  // Loads the module at its first use, since a driver may compile it then and a model needs only a few.
  Kernel* kernel(const std::string& module, const std::string& name);

  double measure_read_bandwidth();

 private:
  struct LoadedModule {
    std::vector<std::byte> image;
    Owned<Module> handle;
    std::map<std::string, Kernel*> kernels;
  };

  void check_identity();

  std::unique_ptr<Driver> driver_;
  const Family& family_;
  Tuning tuning_;
  int compute_units_;
  ImageSource images_;
  std::map<std::string, LoadedModule> modules_;
};

}  // namespace ruddle::gpu
