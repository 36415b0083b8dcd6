// What Linux says about AMD GPUs in /sys, whether or not a runtime is installed.
#include <fmt/core.h>

#include <map>
#include <sstream>

#include "backends/gpu/drivers/radeon_system.h"
#include "base/environment.h"
#include "base/system_files.h"

namespace ruddle::gpu {
namespace {

using GpusByAddress = std::map<std::string, SystemGpu>;

std::string link_name(const std::string& link) {
  const std::string path = real_path(link);
  return path.substr(path.rfind('/') + 1);
}

// PCI lists a card even when no driver has taken it.
void add_pci_gpus(const std::string& root, GpusByAddress& gpus) {
  const std::string devices = root + "/sys/bus/pci/devices/";
  for (const std::string& address : list_folder(devices)) {
    if (read_system_line(devices + address + "/vendor") != "0x1002") continue;
    const std::string pci_class = read_system_line(devices + address + "/class");
    const bool is_display = pci_class.starts_with("0x03"), is_accelerator = pci_class.starts_with("0x12");
    if (is_display || is_accelerator) gpus[address].kernel_driver = link_name(devices + address + "/driver");
  }
}

// In a container, the nodes of cards that weren't passed in can't be read.
void add_kfd_gpus(const std::string& root, GpusByAddress& gpus) {
  const std::string nodes = root + "/sys/class/kfd/kfd/topology/nodes/";
  for (const std::string& node : list_folder(nodes)) {
    const std::string properties = read_system_file(nodes + node + "/properties");
    const auto number = [&](std::string_view label) {
      return labelled_number(properties, label).value_or(0);
    };
    if (number("simd_count ") == 0) continue;  // A CPU.
    const uint64_t location = number("location_id "), version = number("gfx_target_version ");
    const std::string slot =
        fmt::format("{:04x}:{:02x}:{:02x}", number("domain "), location >> 8, location >> 3 & 31);
    // The last three bits are a PCI function, or else number the partitions of one card.
    const std::string address = fmt::format("{}.{}", slot, location & 7);
    SystemGpu& gpu = gpus[gpus.contains(address) ? address : slot + ".0"];
    gpu.kernel_driver = "amdgpu";
    gpu.render_node = fmt::format("/dev/dri/renderD{}", number("drm_render_minor "));
    if (version != 0) gpu.target = amd_target(version / 10000, version / 100 % 100, version % 100);
  }
}

void add_drm_details(const std::string& root, GpusByAddress& gpus) {
  const std::string nodes = root + "/sys/class/drm/";
  for (const std::string& node : list_folder(nodes)) {
    if (!node.starts_with("renderD")) continue;
    const std::string device = nodes + node + "/device";
    const auto found = gpus.find(link_name(device));
    if (found == gpus.end()) continue;
    SystemGpu& gpu = found->second;
    gpu.render_node = "/dev/dri/" + node;
    gpu.vram_bytes = leading_number(read_system_file(device + "/mem_info_vram_total")).value_or(0);
    gpu.gtt_bytes = leading_number(read_system_file(device + "/mem_info_gtt_total")).value_or(0);
  }
}

Distribution read_distribution(const std::string& root) {
  std::string text = read_system_file(root + "/etc/os-release");
  if (text.empty()) text = read_system_file(root + "/usr/lib/os-release");
  std::erase_if(text, [](char letter) { return letter == '"' || letter == '\'' || letter == '\r'; });
  std::map<std::string, std::string> fields;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (const size_t equals = line.find('='); equals != std::string::npos)
      fields[line.substr(0, equals)] = line.substr(equals + 1);
  }
  Distribution distribution = {
      .name = fields["PRETTY_NAME"].empty() ? "Linux" : fields["PRETTY_NAME"],
      .major_version = static_cast<int>(leading_number(fields["VERSION_ID"]).value_or(0))};
  std::istringstream ids(fields["ID"] + " " + fields["ID_LIKE"]);
  for (std::string id; ids >> id;) distribution.ids.push_back(id);
  return distribution;
}

std::string read_kernel(const std::string& root) {
  const std::string release = read_system_line(root + "/proc/sys/kernel/osrelease");
  const std::string amdgpu = read_system_line(root + "/sys/module/amdgpu/version");
  return (release.empty() ? "Linux" : "Linux " + release) + (amdgpu.empty() ? "" : ", amdgpu " + amdgpu);
}

}  // namespace

RadeonSystem read_radeon_system() {
  const std::string root = environment_variable("RUDDLE_SYSTEM_ROOT").value_or("");
  GpusByAddress gpus;
  add_pci_gpus(root, gpus);
  add_kfd_gpus(root, gpus);
  add_drm_details(root, gpus);
  RadeonSystem system = {.root = root,
                         .distribution = read_distribution(root),
                         .kernel = read_kernel(root),
                         .memory = system_memory(root)};
  for (auto& [address, gpu] : gpus) {
    gpu.pci_address = address;
    system.gpus.push_back(gpu);
  }
  return system;
}

}  // namespace ruddle::gpu
