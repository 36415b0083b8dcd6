#include "backends/gpu/tuning_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <sstream>

#include "backends/gpu/kernel_images.h"
#include "base/error.h"
#include "base/log.h"
#include "base/ruddle_home.h"

namespace ruddle::gpu {
namespace {

constexpr std::string_view kVersion = "1";

// Each line is a key, a space and a value.
using Entries = std::map<std::string, std::string>;

std::string kernels_of(const GpuCandidate& card) {
  return kernel_images_hash(*kernel_target_for(card.info.target));
}

std::string size_key(size_t index) { return fmt::format("tokens-{}", kStepSizes[index]); }

Tuning parse(Entries& entries, const Family& family) {
  Tuning tuning = {};
  for (const int blocks : kMatvecBlockChoices) {
    if (entries["matvec-blocks"] == std::to_string(blocks)) tuning.matvec_blocks = blocks;
  }
  if (tuning.matvec_blocks == 0) fail("its matvec-blocks is missing or not one of the choices");
  for (size_t i = 0; i < kStepSizes.size(); ++i) {
    const std::optional<Product> product = find_product(family, entries[size_key(i)]);
    if (!product || !can_serve(*product, kStepSizes[i]))
      fail("its {} is missing or not one of the choices", size_key(i));
    tuning.products[i] = *product;
  }
  return tuning;
}

}  // namespace

// Windows names a whole range of cards alike, so the compute units tell them apart.
Path tuning_path(const GpuCandidate& card) {
  std::string name = fmt::format("{}-{}-{}", card.info.target, card.info.name, card.compute_units);
  std::ranges::replace_if(
      name, [](unsigned char byte) { return byte >= 128 || std::isalnum(byte) == 0; }, '-');
  return ruddle_home() / "tuning" / (name + ".txt");
}

std::optional<Tuning> read_tuning(const GpuCandidate& card) {
  const Path path = tuning_path(card);
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return std::nullopt;
  try {
    std::istringstream words(read_text_file(path));
    Entries entries;
    for (std::string key, value; words >> key >> value;) entries[key] = value;
    if (entries["ruddle-tuning"] != kVersion) fail("it is not of version {}", kVersion);
    if (entries["kernels"] != kernels_of(card)) fail("it was measured with other kernels");
    const Tuning tuning = parse(entries, family_of(card));
    log_debug("{} follows {}", card.info.id, path.string());
    return tuning;
  } catch (const Error& error) {
    log_warning("ignoring {}: {}; run `ruddle tune --device {}`, or add --reset to that", path.string(),
                error.what(), card.info.id);
    return std::nullopt;
  }
}

void write_tuning(const GpuCandidate& card, const Tuning& tuning) {
  std::string text = fmt::format("ruddle-tuning {}\nkernels {}\nmatvec-blocks {}\n", kVersion,
                                 kernels_of(card), tuning.matvec_blocks);
  for (size_t i = 0; i < kStepSizes.size(); ++i)
    text += fmt::format("{} {}\n", size_key(i), name_of(family_of(card), tuning.products[i]));
  const Path path = tuning_path(card);
  create_folder_in_home(path.parent_path());
  write_file(path, text);
}

}  // namespace ruddle::gpu
