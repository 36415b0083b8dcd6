// Placement by a rule file in ktransformers' format.
#pragma once

#include "base/file.h"
#include "models/model.h"
#include "placement/hand_placement.h"

namespace ruddle {

// Fails, with the line, on a bad file. Warns of rules that match no module, or that place nothing.
HandPlacement place_by_rules(const Path& file, const Model& model);

}  // namespace ruddle
