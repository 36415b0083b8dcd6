#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace ruddle::cli {

// What --json prints. Names from files and drivers needn't be UTF-8, so stray bytes are replaced.
inline void print_indented(const nlohmann::ordered_json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace));
}

}  // namespace ruddle::cli
