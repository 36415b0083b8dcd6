// An importance matrix, as llama-imatrix writes it: the squares of each matrix's inputs, summed over a text.
#pragma once

#include <span>
#include <vector>

#include "base/file.h"
#include "formats/gguf_writer.h"

namespace ruddle {

// For each tensor: [matrices][columns], positive, with a mean of about 1 in each matrix; or nothing if the
// file lacks it. A matrix that saw no input gets ones, with a warning. The file is GGUF, or in the older
// binary format, and is named in the metadata. Fails if it was made for another model.
std::vector<std::vector<float>> read_importance(const Path& path, std::span<const GgufWriter::Tensor> tensors,
                                                Metadata& metadata);

}  // namespace ruddle
