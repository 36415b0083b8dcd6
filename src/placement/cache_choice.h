// Which types the KV cache takes, from the user's flags and the model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ops/program.h"

namespace ruddle {

struct CacheTypes {
  CacheType key = CacheType::kF16;
  CacheType value = CacheType::kF16;

  bool compressed() const { return is_compressed(key) || is_compressed(value); }
  // "turbo3", or "q8_0/turbo3" if they differ.
  std::string name() const;
  bool operator==(const CacheTypes&) const = default;
};

struct CacheOptions {
  std::optional<CacheType> key_type;  // Empty is automatic.
  std::optional<CacheType> value_type;
  bool f16_window = true;  // Whether a compressed cache has exact pages.
};

// What the options allow, largest first. Fails if they name a type that the model can't have.
std::vector<CacheTypes> cache_candidates(const Program& program, const CacheOptions& options);

// The program's cache layers, with these types.
std::vector<CacheLayer> cache_layers_for(const Program& program, CacheTypes types);

}  // namespace ruddle
