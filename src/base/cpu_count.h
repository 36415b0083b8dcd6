// How many threads this process can keep busy.
#pragma once

#include <span>
#include <string>

namespace ruddle {

// One for each physical core that the affinity mask allows, and no more than a cgroup quota pays for.
int default_thread_count();

// The same for the given logical CPUs, with /proc and /sys under `root`.
int default_thread_count(std::span<const int> allowed_cpus, const std::string& root);

}  // namespace ruddle
