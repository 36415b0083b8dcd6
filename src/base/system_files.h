// Reading what Linux says about the machine in /proc and /sys. `root` is "" outside tests.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ruddle {

// Empty if the file can't be read.
std::string read_system_file(const std::string& path);

// The file's first line, without its line break.
std::string read_system_line(const std::string& path);

// The names in a folder, sorted. Empty if it can't be read.
std::vector<std::string> list_folder(const std::string& path);

// The path with every link followed. Empty if it leads nowhere.
std::string real_path(const std::string& path);

enum class DeviceAccess { kGranted, kAbsent, kDenied, kBroken };

// What comes of opening a device file to read and write.
DeviceAccess try_device_file(const std::string& path);

// The number that `text` starts with, after any blanks. Empty for words such as "max", and for "-1".
std::optional<uint64_t> leading_number(std::string_view text);

// The number on the line that starts with `label`.
std::optional<uint64_t> labelled_number(const std::string& text, std::string_view label);

// The folders of this process's control group and its ancestors, whose limits all apply: those of the
// version 1 `controller`, and those of version 2. Some may not exist, as in a container.
std::vector<std::string> cgroup_folders(const std::string& root, std::string_view controller);

}  // namespace ruddle
