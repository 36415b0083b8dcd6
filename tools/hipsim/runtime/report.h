#pragma once

namespace ruddle::hipsim {

struct Runtime;

// Writes the JSON file that HIPSIM_REPORT names, if it names one. A failure is printed.
void write_report(const Runtime& runtime) noexcept;

}  // namespace ruddle::hipsim
