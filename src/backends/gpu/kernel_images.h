// The compiled kernels for a card: those that `ruddle build-kernels` made for it, or else the built-in ones.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/gpu/kernels/targets.h"

namespace ruddle::gpu {

// The target whose kernels run on a card of `card_target`: its own for AMD, and for NVIDIA the newest built
// one that isn't newer than the card.
std::optional<std::string> kernel_target_for(std::string_view card_target);

// The family that shapes a target's kernels. Null if it has neither a row in the table nor local kernels.
const Family* kernel_family(std::string_view target);

// Whether the target's kernels come from `ruddle build-kernels`.
bool has_local_kernels(std::string_view target);

// 16 hex digits that change with the kernels' source and flags.
std::string kernel_source_hash();

// The same for a target's compiled kernels, so it also changes with the compiler.
std::string kernel_images_hash(std::string_view target);

// An AMD code object that names exactly this target, or PTX text with its terminating zero.
std::vector<std::byte> kernel_image(std::string_view target, std::string_view module);

}  // namespace ruddle::gpu
