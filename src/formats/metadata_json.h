#pragma once

#include <nlohmann/json_fwd.hpp>

#include "formats/metadata.h"

namespace ruddle {

nlohmann::ordered_json metadata_json(const MetadataValue& value);

}  // namespace ruddle
