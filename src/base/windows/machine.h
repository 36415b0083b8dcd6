// What only Windows is asked about. It includes no header of the system's.
#pragma once

#include <string>
#include <vector>

namespace ruddle {

// "C:\Windows\System32"
std::string windows_system_folder();
// "Windows 10.0.26100"
std::string windows_version();
// The names of the display adapters with this PCI vendor, such as "1002".
std::vector<std::string> display_adapters(const std::string& vendor);

}  // namespace ruddle
