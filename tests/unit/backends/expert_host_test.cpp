// The CPU's side of hosted experts: their results, and where their weights lie.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>

#include "backends/cpu/cpu_device.h"
#include "backends/cpu/resident_weights.h"
#include "backends/harness/comparison.h"
#include "backends/reference/reference_device.h"
#include "base/mapped_file.h"
#include "base/numa.h"
#include "base/system_files.h"
#include "base/units.h"
#include "unit/scratch.h"

namespace ruddle {
namespace {

using namespace harness;
using enum WeightType;

constexpr int kWidth = 512, kHidden = 96, kCount = 6, kUsed = 3;

std::span<const std::byte> bytes_of(const Weight& weight) { return {weight.data, weight.bytes()}; }

// A hosted layer and one that isn't, in a file where the tensors follow each other without a gap.
class HostedLayer : public testing::Test {
 protected:
  HostedLayer() {
    original.buffers = {{"in", kWidth}, {"choices", 2 * kUsed}, {"out", kWidth}};
    // With down in floats, no rounding of the hidden values hides a mistake.
    original.ops = {{Experts{0, 1, kCount, kUsed, random.matrix(kQ4_K, kCount * kHidden, kWidth),
                             random.matrix(kQ6_K, kCount * kHidden, kWidth),
                             random.matrix(kF16, kCount * kWidth, kHidden), 2}}};
    std::string contents(32, ' ');
    for (const Weight* weight : original.weights())
      contents.append(reinterpret_cast<const char*>(weight->data), weight->bytes());
    write_file(folder / "weights", contents);
    file.emplace(folder / "weights");

    program = original;
    const std::byte* next = file->bytes().data() + 32;
    for (Weight* weight : {&op().gate, &op().up, &op().down}) {
      weight->data = next;
      next += weight->bytes();
      tensor_bytes += weight->bytes();
    }
    program.ops.push_back(program.ops[0]);
    op().hosted = true;
  }

  Experts& op() { return std::get<Experts>(program.ops[0].kind); }

  void write_machine(int nodes, uint64_t available_bytes) const {
    const Path node_folder = folder / "sys/devices/system/node";
    for (int node = 0; node < nodes; ++node) {
      std::filesystem::create_directories(node_folder / fmt::format("node{}", node));
      write_file(node_folder / fmt::format("node{}/cpulist", node), fmt::format("{}\n", node));
    }
    write_file(node_folder / "has_memory", fmt::format("0-{}\n", nodes - 1));
    std::filesystem::create_directories(folder / "proc");
    write_file(folder / "proc/meminfo", fmt::format("MemAvailable: {} kB\n", available_bytes / kKiB));
  }

  uint64_t resident_bytes_of_file() const {
    const std::string mappings = read_system_file("/proc/self/smaps");
    return labelled_number(mappings.substr(mappings.find(file->path().string())), "Rss:").value() * kKiB;
  }

  void expect_same_values() const {
    for (size_t i = 0; i < 3; ++i) {
      EXPECT_TRUE(
          std::ranges::equal(bytes_of(*weights_of(program.ops[0])[i]), bytes_of(*original.weights()[i])));
    }
  }

  // The reference gives a weight of 0 to each choice for which elsewhere(row, choice) holds.
  void expect_matches_reference(ExpertHost& host, int rows, const std::function<bool(int, int)>& elsewhere) {
    std::vector<float> in(rows * kWidth), choices(rows * 2 * kUsed), reference_choices(choices.size());
    random.fill_exact(in, 1);
    for (int row = 0; row < rows; ++row) {
      const std::vector<PageId> order = random.shuffled_pages(kCount);
      for (int i = 0, at = row * 2 * kUsed; i < kUsed; ++i, ++at) {
        reference_choices[at] = static_cast<float>(order[i]);
        choices[at] = elsewhere(row, i) ? kChoiceElsewhere : reference_choices[at];
        choices[at + kUsed] = random.uniform(0.3F, 1);
        reference_choices[at + kUsed] = elsewhere(row, i) ? 0 : choices[at + kUsed];
      }
    }
    const auto device = open_reference_device();
    const auto reference = device->load(original, plain_limits(rows));
    reference->write_buffer(0, in);
    reference->write_buffer(1, reference_choices);
    reference->write_buffer(2, std::vector<float>(in.size()));
    reference->run(plain_step(rows));
    const std::vector<float> expected = reference->read_buffer(2, rows);

    std::vector<float> out = random.normals(in.size());
    host.run(op(), rows, in.data(), choices.data(), out.data());
    EXPECT_NO_THROW(expect_close("out", out, expected, share_of_size(expected, kWidth, 1e-3F), kWidth))
        << rows;
  }

  const ScratchFolder folder;
  const std::string root = folder.path().string();
  RandomData random{1};
  ThreadPool pool{3};
  Program original;
  std::optional<MappedFile> file;
  Program program;
  uint64_t tensor_bytes = 0;
};

TEST_F(HostedLayer, GivesTheReferencesSumOfTheChoicesLeftToIt) {
  const auto host = open_expert_host(program, plain_limits(40), {.threads = 4});
  EXPECT_FALSE(is_mapped_from_file(bytes_of(op().gate)));
  for (const int rows : {1, 40, 3}) {
    expect_matches_reference(*host, rows, [](int, int) { return false; });
    expect_matches_reference(*host, rows, [](int, int) { return true; });
    // Row 1 has no choice left, while its neighbours have.
    expect_matches_reference(*host, rows,
                             [](int row, int choice) { return row == 1 || row % kUsed == choice; });
  }
}

TEST_F(HostedLayer, CopiesAnyRunOfBytes) {
  const auto host = open_expert_host(program, plain_limits(1), {.threads = 3});
  for (const size_t size : {size_t{0}, size_t{5}, file->bytes().size()}) {
    std::vector<std::byte> copy(size + 2, std::byte{7});
    host->copy(file->bytes().first(size), &copy[1]);
    EXPECT_TRUE(std::ranges::equal(std::span(copy).subspan(1, size), file->bytes().first(size)));
    EXPECT_THAT((std::array{copy.front(), copy.back()}), testing::Each(std::byte{7}));
  }
}

TEST_F(HostedLayer, MovesEachTensorToPagesOfItsOwnAndLetsGoOfTheFile) {
  write_machine(1, kGiB);
  const cpu::HostedWeights moved(program, pool, root);
  EXPECT_LE(resident_bytes_of_file(), 4 * kKiB);
  const std::byte* previous_end = nullptr;
  for (const Weight* weight : weights_of(program.ops[0])) {
    EXPECT_FALSE(is_mapped_from_file(bytes_of(*weight)));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(weight->data) % (4 * kKiB), 0U);
    EXPECT_GE(weight->data, previous_end);
    previous_end = weight->data + weight->bytes();
  }
  expect_same_values();
  for (const Weight* weight : weights_of(program.ops[1])) EXPECT_TRUE(is_mapped_from_file(bytes_of(*weight)));
}

TEST_F(HostedLayer, StaysInTheMappingAboveTwoThirdsOfTheMemory) {
  for (const int nodes : {1, 4}) {
    write_machine(nodes, tensor_bytes * 14 / 10);
    EXPECT_EQ(cpu::HostedWeights(program, pool, root).reserved_bytes(), 0U);
    EXPECT_TRUE(is_mapped_from_file(bytes_of(op().down)));
    expect_same_values();
  }
  write_machine(1, tensor_bytes * 16 / 10);
  EXPECT_GT(cpu::HostedWeights(program, pool, root).reserved_bytes(), 0U);
}

TEST_F(HostedLayer, LeavesWeightsThatAreNotMappedWhereTheyAre) {
  auto& experts = std::get<Experts>(original.ops[0].kind);
  experts.hosted = true;
  const std::byte* before = experts.up.data;
  EXPECT_EQ(cpu::HostedWeights(original, pool).reserved_bytes(), 0U);
  EXPECT_EQ(experts.up.data, before);
}

TEST_F(HostedLayer, TakesOneCopyOnFourNodesWithRoomForTwo) {
  write_machine(4, tensor_bytes * 22 / 10);
  ASSERT_EQ(usable_numa_nodes(root).size(), 4U);
  EXPECT_EQ(expert_host_footprint(program, plain_limits(1)).weights_bytes, tensor_bytes);
  const cpu::HostedWeights moved(program, pool, root);
  EXPECT_GE(moved.reserved_bytes(), tensor_bytes);
  EXPECT_LT(moved.reserved_bytes(), tensor_bytes + 3 * 4 * kKiB);
  expect_same_values();
}

}  // namespace
}  // namespace ruddle
