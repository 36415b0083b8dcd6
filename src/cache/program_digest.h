#pragma once

#include <string>

#include "ops/program.h"

namespace ruddle {

// Stands for everything in a Program that decides what its cache holds. It reads every weight.
std::string program_digest(const Program& program);

}  // namespace ruddle
