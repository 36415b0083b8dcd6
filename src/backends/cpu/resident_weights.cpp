#include "backends/cpu/resident_weights.h"

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/mapped_file.h"
#include "base/numa.h"
#include "base/units.h"

namespace ruddle::cpu {
namespace {

constexpr size_t kPageBytes = 4 * kKiB;
constexpr size_t kHugePageBytes = 2 * kMiB;
// Long enough for the system to read ahead.
constexpr size_t kReadByTask = 16 * kMiB;

std::span<const std::byte> bytes_of(const Weight& weight) { return {weight.data, weight.bytes()}; }

// Every use of each hosted tensor that lies in a mapping, in the order of the file.
std::map<const std::byte*, std::vector<Weight*>> mapped_hosted_tensors(Program& program) {
  std::map<const std::byte*, std::vector<Weight*>> tensors;
  for (Op& op : program.ops) {
    if (hosted_experts(op) == nullptr) continue;
    auto& experts = std::get<Experts>(op.kind);
    for (Weight* weight : {&experts.gate, &experts.up, &experts.down}) {
      if (is_mapped_from_file(bytes_of(*weight))) tensors[weight->data].push_back(weight);
    }
  }
  return tensors;
}

}  // namespace

void spread_mapped_weights(std::span<const Weight* const> weights, ThreadPool& pool,
                           const std::string& root) {
  std::vector<std::span<const std::byte>> pieces;
  uint64_t total = 0;
  for (const Weight* weight : weights) {
    const auto bytes = bytes_of(*weight);
    if (!is_mapped_from_file(bytes)) continue;
    total += bytes.size();
    for (size_t first = 0; first < bytes.size(); first += kReadByTask)
      pieces.push_back(bytes.subspan(first, std::min(kReadByTask, bytes.size() - first)));
  }
  if (pieces.empty()) return;
  const std::vector<int> nodes = usable_numa_nodes(root);
  // What doesn't fit would only push out its own beginning.
  if (nodes.size() < 2 || total > system_memory(root).available_bytes) return;
  log_debug("spreading {} of mapped weights over {} NUMA nodes", format_bytes(total), nodes.size());
  pool.for_each(static_cast<int>(pieces.size()),
                [&](int piece, int) { read_in_interleaved(pieces[piece], nodes); });
}

HostedWeights::HostedWeights(Program& program, ThreadPool& pool, const std::string& root) {
  const auto tensors = mapped_hosted_tensors(program);
  if (tensors.empty()) return;
  std::vector<const Weight*> distinct;
  size_t needed = 0;
  for (const auto& [address, uses] : tensors) {
    distinct.push_back(uses.front());
    needed += round_up(uses.front()->bytes(), kPageBytes);
  }
  const uint64_t available = system_memory(root).available_bytes;
  if (3 * needed > 2 * available) {
    log_debug("{} of experts stay in the file's mapping, as that is over two thirds of the {} available",
              format_bytes(needed), format_bytes(available));
    spread_mapped_weights(distinct, pool, root);
    return;
  }

  reserved_bytes_ = needed;
  std::byte* next = memory_.emplace(needed, ReservedMemory::Pages::kHuge).data();
  const std::vector<int> nodes = usable_numa_nodes(root);
  const bool interleaved = interleave_memory({next, needed}, nodes);
  log_debug("moving {} of experts from the file's mapping into huge pages{}", format_bytes(needed),
            interleaved ? fmt::format(", spread over {} NUMA nodes", nodes.size()) : "");
  for (const auto& [address, uses] : tensors) {
    const auto source = bytes_of(*uses.front());
    // Threads that met in a huge page would each clear one, and all but one would be thrown away.
    copy_in_parallel(source, next, kHugePageBytes, pool);
    release_mapped_pages(source);
    for (Weight* use : uses) use->data = next;
    next += round_up(source.size(), kPageBytes);
  }
  // A fault also maps the pages around it, which brings back the ends of tensors released before.
  for (const auto& [address, uses] : tensors) release_mapped_pages({address, uses.front()->bytes()});
}

void copy_in_parallel(std::span<const std::byte> from, std::byte* to, size_t task_bytes, ThreadPool& pool) {
  const size_t lead = reinterpret_cast<uintptr_t>(to) % task_bytes;
  pool.for_each(static_cast<int>(ceil_div(lead + from.size(), task_bytes)), [&](int task, int) {
    const size_t first = std::max(task * task_bytes, lead) - lead;
    const size_t end = std::min((task + 1) * task_bytes - lead, from.size());
    std::copy_n(from.data() + first, end - first, to + first);
  });
}

}  // namespace ruddle::cpu
