// Several devices as one backend. A device starts on the next step as soon as it is done with this one, so a
// long prompt keeps two busy at once.
#pragma once

#include <memory>
#include <vector>

#include "backends/split/program_split.h"
#include "ops/backend.h"

namespace ruddle {

// There is a stage for each share, loaded with its Program. The split outlives the backend.
std::unique_ptr<Backend> join_stages(const ProgramSplit& split,
                                     std::vector<std::unique_ptr<StageBackend>> stages);

}  // namespace ruddle
