// What a Hugging Face folder says about how to talk to its model.
#pragma once

#include <string_view>

#include "base/file.h"
#include "formats/metadata.h"

namespace ruddle {

inline constexpr std::string_view kExtraTemplatesFolder = "additional_chat_templates";

void add_chat_templates(const Path& folder, Metadata& metadata);
void add_sampling_defaults(const Path& folder, Metadata& metadata);

}  // namespace ruddle
