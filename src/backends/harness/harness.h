// Checks every op of any Device against the reference backend.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/backend.h"

namespace ruddle::harness {

// Each level includes those before it. kQuick reaches every op and format with tiny sizes.
enum class Level { kQuick, kStandard, kFull };

struct Trial;

struct Check {
  std::string name;  // "project Q4_K 75x768 rows=7 norm"
  Level level;
  std::function<void(Trial&)> body;
};

// Whether `name` contains every space-separated word of `filter`.
bool matches(std::string_view name, std::string_view filter);

std::vector<Check> list_checks(Level level, std::string_view filter = {});

// Projections of so many rows in every format, which try out whichever kernel the device takes for those.
std::vector<Check> list_product_checks(int rows);

// What went wrong, or nothing if the check passed. Its data depends on its name alone.
std::optional<std::string> run_check(const Check& check, Device& device);

}  // namespace ruddle::harness
