#pragma once

#include "convert/convert.h"

namespace ruddle {

// The GGUF form of the Hugging Face folder `source`, kept in `cache_folder`. It is converted again only when
// a source file comes, goes, or changes its size or time.
Path cached_conversion(const Path& source, const Path& cache_folder, const ConvertOptions& options);

}  // namespace ruddle
