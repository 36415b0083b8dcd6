// The simulator's HIP functions: cards, limits, queues, graphs, planned failures and the report.

#include <sys/resource.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "simulator.h"

namespace hipsim_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr size_t kGiB = size_t{1} << 30;

class Runtime : public Simulator {
 protected:
  // hipDeviceProp_tR0600
  struct Properties {
    char bytes[1472];

    template <class T>
    T at(size_t offset) const {
      T value;
      std::memcpy(&value, bytes + offset, sizeof(T));
      return value;
    }
    std::string target() const { return bytes + 1160; }
  };

  static Properties properties(int device) {
    Properties result{};
    EXPECT_EQ(hipGetDevicePropertiesR0600(&result, device), 0);
    return result;
  }

  static std::vector<std::string> targets() {
    int count = 0;
    hipGetDeviceCount(&count);
    std::vector<std::string> names(count);
    for (int i = 0; i < count; ++i) names[i] = properties(i).target();
    return names;
  }

  static void* create_stream() {
    void* stream = nullptr;
    EXPECT_EQ(hipStreamCreateWithFlags(&stream, 1), 0);
    return stream;
  }

  static uint32_t* pinned_words(size_t count) {
    void* pointer = nullptr;
    EXPECT_EQ(hipHostMalloc(&pointer, 4 * count, 0), 0);
    return static_cast<uint32_t*>(pointer);
  }

  static size_t free_bytes() {
    size_t free = 0;
    size_t total = 0;
    EXPECT_EQ(hipMemGetInfo(&free, &total), 0);
    return free;
  }

  static int can_access(int device, int peer) {
    int answer = -1;
    EXPECT_EQ(hipDeviceCanAccessPeer(&answer, device, peer), 0);
    return answer;
  }

  static Words after_peer_copy(const Words& words, int from_device, int to_device) {
    EXPECT_EQ(hipSetDevice(from_device), 0);
    const void* from = upload(words);
    EXPECT_EQ(hipStreamSynchronize(nullptr), 0);
    EXPECT_EQ(hipSetDevice(to_device), 0);
    void* to = allocate(4 * words.size());
    EXPECT_EQ(hipMemcpyPeerAsync(to, to_device, from, from_device, 4 * words.size(), nullptr), 0);
    return download(to, words.size());
  }

  static std::string report_path() {
    return testing::TempDir() + "hipsim-report-" + std::to_string(getpid()) + ".json";
  }

  static nlohmann::json take_report() {
    hipSimReset();
    auto report = nlohmann::json::parse(std::ifstream(report_path()));
    unsetenv("HIPSIM_REPORT");
    std::remove(report_path().c_str());
    return report;
  }
};

TEST_F(Runtime, DescribesEachCardInBothLayouts) {
  set("HIPSIM_DEVICES", "gfx90c:xnack-:2G,gfx1201:32G:name=Radeon AI PRO R9700,gfx1399:cus=10");
  EXPECT_THAT(targets(), ElementsAre("gfx90c:xnack-", "gfx1201", "gfx1399"));
  EXPECT_STREQ(properties(0).bytes, "AMD Radeon Graphics");
  EXPECT_STREQ(properties(1).bytes, "Radeon AI PRO R9700");
  EXPECT_EQ(properties(1).at<size_t>(288), 32 * kGiB);
  EXPECT_EQ(properties(0).at<int>(308), 64);
  EXPECT_EQ(properties(1).at<int>(308), 32);
  EXPECT_EQ(properties(0).at<int>(396), 1);
  EXPECT_EQ(properties(1).at<int>(396), 0);
  EXPECT_EQ(properties(2).at<int>(388), 5);

  Properties old{};
  old.bytes[792] = 'x';
  ASSERT_EQ(hipGetDeviceProperties(&old, 0), 0);
  EXPECT_EQ(old.at<int>(276), 64);
  EXPECT_STREQ(old.bytes + 396, "gfx90c:xnack-");
  EXPECT_EQ(old.bytes[792], 'x');
  EXPECT_EQ(hipSetDevice(3), 101);
  EXPECT_STREQ(hipGetErrorName(hipGetLastError()), "hipErrorInvalidDevice");
  EXPECT_EQ(hipGetLastError(), 0);
}

TEST_F(Runtime, ReportsNoCardsAndBadSettings) {
  set("HIPSIM_DEVICES", "none");
  EXPECT_EQ(hipInit(0), 100);
  set("HIPSIM_DEVICES", "gfx1100:lots");
  EXPECT_NE(hipInit(0), 0);
  EXPECT_THAT(hipSimLastMessage(), HasSubstr("HIPSIM_DEVICES has 'lots'"));
  set("HIPSIM_DEVICES", "gfx1100:link=0K");
  EXPECT_NE(hipInit(0), 0);
  EXPECT_THAT(hipSimLastMessage(), HasSubstr("HIPSIM_DEVICES has 'link=0K'"));
  set("HIPSIM_DEVICES", "gfx1100");
  set("HIPSIM_PIN_LIMIT", "some");
  EXPECT_NE(hipInit(0), 0);
  EXPECT_THAT(hipSimLastMessage(), HasSubstr("HIPSIM_PIN_LIMIT is 'some'"));
}

TEST_F(Runtime, HipIndexesTheCardsThatRocrLeavesVisible) {
  set("HIPSIM_DEVICES", "gfx1030,gfx1100,gfx1201");
  char uuid[17] = {};
  char address[2][16];
  ASSERT_EQ(hipDeviceGetUuid(uuid, 2), 0);
  ASSERT_EQ(hipDeviceGetPCIBusId(address[0], 16, 1), 0);
  set("ROCR_VISIBLE_DEVICES", std::string("GPU-") + uuid + ",0,7,1");
  EXPECT_THAT(targets(), ElementsAre("gfx1201", "gfx1030"));
  set("ROCR_VISIBLE_DEVICES", "2,1");
  set("HIP_VISIBLE_DEVICES", "1");
  EXPECT_THAT(targets(), ElementsAre("gfx1100"));
  ASSERT_EQ(hipDeviceGetPCIBusId(address[1], 16, 0), 0);
  EXPECT_STREQ(address[0], address[1]);
  set("ROCR_VISIBLE_DEVICES", "1");
  EXPECT_THAT(targets(), IsEmpty());
}

TEST_F(Runtime, AnOverrideRenamesCardsButNotTheirSilicon) {
  set("HIPSIM_DEVICES", "gfx1200,gfx1032");
  set("HSA_OVERRIDE_GFX_VERSION_2", "10.3.1");
  EXPECT_THAT(targets(), ElementsAre("gfx1200", "gfx1031"));
  ASSERT_EQ(hipSetDevice(1), 0);
  ASSERT_EQ(load("gfx1031"), 0);
  EXPECT_EQ(run("copy", blocks_of(1, 1), {1, 2, 3, 4}, 4), Words({1, 2, 3, 4}));
  set("HSA_OVERRIDE_GFX_VERSION", "9.0.10");
  EXPECT_THAT(targets(), ElementsAre("gfx90a", "gfx1031"));
  ASSERT_EQ(load("gfx90a"), 0);
  EXPECT_THAT(fault(kLaunchFailure, "copy", blocks_of(1, 1), 4), HasSubstr("only poses as"));
  set("HSA_OVERRIDE_GFX_VERSION", "");
  EXPECT_EQ(hipInit(0), 100);
}

TEST_F(Runtime, RefusesAnObjectForAnotherTarget) {
  set("HIPSIM_DEVICES", "gfx1030");
  EXPECT_EQ(load("gfx1031"), 209);
  void* module = nullptr;
  EXPECT_EQ(hipModuleLoadData(&module, "not an ELF file"), 200);
  set("HIPSIM_DEVICES", "gfx936");
  EXPECT_EQ(load("gfx906"), 0);
}

TEST_F(Runtime, RefusesALaunchBeyondTheLimits) {
  start("gfx1100");
  for (const Shape& shape : {blocks_of(1, 257), blocks_of(0, 1), blocks_of(1, 1, 65537),
                             blocks_of(1U << 24, 256), Shape{{1, 65536, 1}, {1, 1, 1}}}) {
    EXPECT_EQ(launch("copy", shape, {}), 9);
  }
  EXPECT_EQ(launch("histogram", blocks_of(1, 1, 65536), {}), 9);  // it has LDS of its own too
}

TEST_F(Runtime, TakesArgumentsAsOneBuffer) {
  start("gfx942");
  Arguments arguments{upload({1, 2, 3, 4}), allocate(16), 0};
  size_t size = sizeof(arguments);
  void* extra[] = {reinterpret_cast<void*>(1), &arguments, reinterpret_cast<void*>(2), &size,
                   reinterpret_cast<void*>(3)};
  ASSERT_EQ(hipModuleLaunchKernel(function("copy"), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra), 0);
  EXPECT_EQ(download(arguments.output, 4), Words({1, 2, 3, 4}));
  size -= 8;
  EXPECT_EQ(hipModuleLaunchKernel(function("copy"), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra), 1);
}

TEST_F(Runtime, KeepsToTheCardsMemoryWithoutCommittingIt) {
  set("HIPSIM_DEVICES", "gfx942:192G");
  void* large = allocate(150 * kGiB);
  ASSERT_EQ(hipMemsetD8Async(large, 0, kGiB, nullptr), 0);
  EXPECT_EQ(download(large, 1)[0], 0);
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  EXPECT_LT(usage.ru_maxrss * 1024, kGiB);
  size_t free = 0;
  size_t total = 0;
  ASSERT_EQ(hipMemGetInfo(&free, &total), 0);
  EXPECT_EQ(free, 42 * kGiB);
  void* more = nullptr;
  EXPECT_EQ(hipMalloc(&more, 43 * kGiB), 2);
  EXPECT_EQ(hipFree(large), 0);
  EXPECT_EQ(hipFree(large), 1);
  EXPECT_EQ(hipMalloc(&more, 43 * kGiB), 0);
}

TEST_F(Runtime, ReadsPinnedMemoryOnlyWhenTheCopyRuns) {
  start("gfx1201");
  uint32_t* pinned = pinned_words(1);
  uint32_t pageable = *pinned = 1;
  auto* device = static_cast<uint32_t*>(allocate(8));
  ASSERT_EQ(hipMemcpyHtoDAsync(device, pinned, 4, nullptr), 0);
  ASSERT_EQ(hipMemcpyHtoDAsync(device + 1, &pageable, 4, nullptr), 0);
  pageable = *pinned = 2;
  EXPECT_EQ(download(device, 2), Words({2, 1}));
}

TEST_F(Runtime, KernelsReadAndWritePinnedMemoryThroughTheHostPointer) {
  start("gfx1201");
  constexpr size_t kOutput = 1 << 20;  // beyond the part that is poisoned
  uint32_t* host = pinned_words(kOutput + 4);
  for (const uint32_t value : {5, 6}) {
    ASSERT_EQ(launch("copy", blocks_of(1, 1), {host, host + kOutput, 0}), 0);
    std::fill_n(host, 4, value);
    ASSERT_EQ(hipStreamSynchronize(nullptr), 0);
    EXPECT_EQ(Words(host + kOutput, host + kOutput + 4), Words(4, value));
  }
}

TEST_F(Runtime, ARegisteredRangeIsPinnedUntilItIsUnregistered) {
  set("HIPSIM_REPORT", report_path());
  start("gfx1201");
  Words host(4, 1);
  auto* device = static_cast<uint32_t*>(allocate(8));
  ASSERT_EQ(hipHostRegister(host.data(), 16, 0), 0);
  ASSERT_EQ(hipMemcpyHtoDAsync(device, &host[3], 4, nullptr), 0);
  ASSERT_EQ(hipMemcpyDtoHAsync(host.data(), device, 4, nullptr), 0);
  host[3] = 2;
  ASSERT_EQ(hipHostUnregister(host.data()), 0);
  EXPECT_EQ(host[0], 2);
  ASSERT_EQ(hipMemcpyHtoDAsync(device + 1, &host[3], 4, nullptr), 0);
  host[3] = 3;
  EXPECT_EQ(download(device, 2), Words({2, 2}));

  const nlohmann::json report = take_report();
  EXPECT_EQ(report.at("peak_pinned_bytes"), 16);
  EXPECT_EQ(report.at("devices").at(0).at("uploads").at(0).at("pinned"), true);
  EXPECT_EQ(report.at("devices").at(0).at("uploads").at(1).at("pinned"), false);
}

TEST_F(Runtime, RefusesMisuseOfRegisteredRanges) {
  start("gfx1201");
  Words host(12);
  void* device = allocate(32);
  ASSERT_EQ(hipHostRegister(&host[4], 16, 0), 0);
  EXPECT_EQ(hipHostRegister(&host[7], 8, 0), 712);
  EXPECT_EQ(hipHostRegister(&host[3], 8, 0), 712);
  EXPECT_EQ(hipHostRegister(host.data(), 48, 0), 712);
  EXPECT_EQ(hipHostRegister(pinned_words(1), 4, 0), 712);
  EXPECT_EQ(hipHostRegister(device, 4, 0), 1);
  EXPECT_EQ(hipHostRegister(host.data(), 0, 0), 1);
  EXPECT_EQ(hipHostUnregister(host.data()), 713);
  EXPECT_EQ(hipHostUnregister(&host[5]), 713);
  EXPECT_EQ(hipHostRegister(host.data(), 16, 0), 0);
  EXPECT_EQ(hipHostRegister(&host[8], 16, 0), 0);
  EXPECT_EQ(hipMemcpyHtoDAsync(device, &host[7], 5, nullptr), 1);  // though the next range is registered too
  EXPECT_THAT(hipSimLastMessage(), HasSubstr("run past the end"));
  EXPECT_EQ(hipMemcpyDtoHAsync(&host[7], device, 5, nullptr), 1);
}

TEST_F(Runtime, ACopyFaultsIfItsRangeIsUnregisteredFirst) {
  start("gfx1201", ",gfx1100");
  uint32_t host = 1;
  ASSERT_EQ(hipHostRegister(&host, 4, 0), 0);
  ASSERT_EQ(hipSetDevice(1), 0);
  ASSERT_EQ(hipMemcpyHtoDAsync(allocate(4), &host, 4, nullptr), 0);
  ASSERT_EQ(hipHostUnregister(&host), 0);
  EXPECT_EQ(hipStreamSynchronize(nullptr), kIllegalAddress);
}

TEST_F(Runtime, ThePinLimitCoversBothKindsAndLeavesTheCardUsable) {
  set("HIPSIM_PIN_LIMIT", "8K");
  start("gfx1201");
  Words host(2048);
  void* allocated = pinned_words(1024);
  void* more = nullptr;
  EXPECT_EQ(hipHostRegister(host.data(), 4097, 0), 2);
  EXPECT_EQ(hipHostRegister(host.data(), 4096, 0), 0);
  EXPECT_EQ(hipHostMalloc(&more, 1, 0), 2);
  EXPECT_EQ(run("copy", blocks_of(1, 1), {1, 2, 3, 4}, 4), Words({1, 2, 3, 4}));
  ASSERT_EQ(hipHostFree(allocated), 0);
  ASSERT_EQ(hipHostUnregister(host.data()), 0);
  EXPECT_EQ(hipHostMalloc(&more, 8192, 0), 0);
}

TEST_F(Runtime, EnablesPeerAccessOnceInEachDirection) {
  set("HIPSIM_DEVICES", "gfx1100,gfx1201:badpeer,gfx1100:nopeer");
  EXPECT_THAT(
      (std::array{can_access(0, 1), can_access(1, 0), can_access(0, 0), can_access(0, 2), can_access(2, 0)}),
      ElementsAre(1, 1, 0, 0, 0));
  EXPECT_EQ(hipDeviceEnablePeerAccess(1, 1), 1);
  EXPECT_EQ(hipDeviceEnablePeerAccess(1, 0), 0);
  EXPECT_EQ(hipDeviceEnablePeerAccess(1, 0), 704);
  for (const int peer : {0, 2, 3}) EXPECT_EQ(hipDeviceEnablePeerAccess(peer, 0), 101);
  ASSERT_EQ(hipSetDevice(1), 0);
  EXPECT_EQ(hipDeviceEnablePeerAccess(0, 0), 0);
}

TEST_F(Runtime, OnlyPeerCopiesIntoABadCardGoWrong) {
  set("HIPSIM_DEVICES", "gfx1100,gfx1201:badpeer,gfx1100:nopeer");
  const Words words = random_words(3000);
  EXPECT_NE(after_peer_copy(words, 0, 1), words);
  EXPECT_EQ(after_peer_copy(words, 1, 0), words);
  EXPECT_EQ(after_peer_copy(words, 0, 2), words);
  EXPECT_EQ(hipMemcpyPeerAsync(allocate(4), 2, allocate(4), 0, 4, nullptr), 1);
  EXPECT_EQ(hipMemcpyPeerAsync(allocate(4), 3, allocate(4), 2, 4, nullptr), 101);
}

TEST_F(Runtime, SpilledAllocationsLeaveTheFreeFigureAlone) {
  set("HIPSIM_REPORT", report_path());
  start("gfx1100", ":8G:spill=2G");
  allocate(2 * kGiB);
  void* last_on_card = allocate(kGiB);
  void* spilled = allocate(6 * kGiB);
  EXPECT_EQ(free_bytes(), 5 * kGiB);
  EXPECT_EQ(run("copy", blocks_of(1, 1), {1, 2, 3, 4}, 4), Words({1, 2, 3, 4}));
  ASSERT_EQ(hipFree(spilled), 0);
  EXPECT_EQ(free_bytes(), 5 * kGiB);
  ASSERT_EQ(hipFree(last_on_card), 0);
  allocate(2 * kGiB);
  EXPECT_EQ(free_bytes(), 4 * kGiB);
  EXPECT_EQ(take_report().at("devices").at(0).at("peak_spilled_bytes"), 6 * kGiB + 32);
}

TEST_F(Runtime, AnEventRunsOnlyTheWorkBeforeIt) {
  start("gfx1201");
  void* stream = create_stream();
  void* event = nullptr;
  ASSERT_EQ(hipEventCreateWithFlags(&event, 0), 0);
  uint32_t* host = pinned_words(2);
  host[0] = host[1] = 0;
  void* device = allocate(4);
  ASSERT_EQ(hipMemsetD8Async(device, 1, 4, stream), 0);
  ASSERT_EQ(hipMemcpyDtoHAsync(host, device, 4, stream), 0);
  ASSERT_EQ(hipEventRecord(event, stream), 0);
  ASSERT_EQ(hipMemcpyDtoHAsync(host + 1, device, 4, stream), 0);
  EXPECT_EQ(hipEventQuery(event), 600);
  EXPECT_EQ(host[0], 0);
  EXPECT_EQ(hipEventSynchronize(event), 0);
  EXPECT_EQ(Words(host, host + 2), Words({0x01010101, 0}));
}

TEST_F(Runtime, AGraphReplaysItsCapturedWork) {
  start("gfx1031");
  void* stream = create_stream();
  uint32_t* input = pinned_words(4);
  void* output = allocate(16);
  void* graph = nullptr;
  void* executable = nullptr;
  ASSERT_EQ(hipStreamBeginCapture(stream, 0), 0);
  ASSERT_EQ(launch("copy", blocks_of(1, 1), {input, output, 0}, stream), 0);
  ASSERT_EQ(hipStreamEndCapture(stream, &graph), 0);
  ASSERT_EQ(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0), 0);
  for (const uint32_t value : {5, 6}) {
    *input = value;
    ASSERT_EQ(hipGraphLaunch(executable, stream), 0);
    ASSERT_EQ(hipStreamSynchronize(stream), 0);
    EXPECT_EQ(download(output, 1)[0], value);
  }
  ASSERT_EQ(hipFree(output), 0);
  ASSERT_EQ(hipGraphLaunch(executable, stream), 0);
  EXPECT_EQ(hipStreamSynchronize(stream), kIllegalAddress);
}

TEST_F(Runtime, AnAllocationSpoilsACapture) {
  start("gfx1031");
  void* stream = create_stream();
  void* result = nullptr;
  ASSERT_EQ(hipStreamBeginCapture(stream, 0), 0);
  EXPECT_EQ(hipMalloc(&result, 4), 900);
  EXPECT_EQ(hipStreamEndCapture(stream, &result), 901);
  EXPECT_EQ(hipMalloc(&result, 4), 0);
}

TEST_F(Runtime, FailsTheChosenCalls) {
  set("HIPSIM_DEVICES", "gfx1100");
  set("HIPSIM_FAIL", "hipMalloc@2,hipStreamSynchronize@2+=719");
  std::vector<int> errors;
  for (int i = 0; i < 3; ++i) {
    void* pointer = nullptr;
    errors.push_back(hipMalloc(&pointer, 4));
    errors.push_back(hipStreamSynchronize(nullptr));
  }
  EXPECT_THAT(errors, ElementsAre(0, 0, 2, 719, 0, 719));
}

TEST_F(Runtime, PlaysACardThatComputesWrongly) {
  start("gfx1100", ":wrong");
  EXPECT_NE(run("copy", blocks_of(1, 1), {1, 2, 3, 4}, 4), Words({1, 2, 3, 4}));
}

TEST_F(Runtime, SkipsOnlyTheChosenKernel) {
  start("gfx1100", ":skip=copy");
  EXPECT_EQ(run("copy", blocks_of(1, 1), {1, 2, 3, 4}, 4), Words(4));
  EXPECT_EQ(run("write_byte", blocks_of(2, 1), {0}, 1, 1)[0], 0x100);
}

TEST_F(Runtime, ReportsInstructionsBytesAndCalls) {
  set("HIPSIM_REPORT", report_path());
  start("gfx1100", ",gfx1036");
  run("copy", blocks_of(2, 64), random_words(512), 512);
  const nlohmann::json report = take_report();

  const nlohmann::json& kernel = report.at("kernels").at(0);
  EXPECT_EQ(kernel.at("name"), "copy");
  EXPECT_EQ(kernel.at("launches"), 1);
  EXPECT_EQ(kernel.at("by_mnemonic").at("s_endpgm"), 4);
  EXPECT_EQ(kernel.at("by_class").at("vector_memory"), 8);
  EXPECT_EQ(kernel.at("bytes_loaded"), nlohmann::json({{"16", 2048}}));
  EXPECT_EQ(kernel.at("bytes_stored"), nlohmann::json({{"16", 2048}}));
  EXPECT_EQ(kernel.at("distinct_bytes_read"), 2048);
  EXPECT_EQ(kernel.at("most_loads_in_flight"), 1);
  const nlohmann::json& used = report.at("devices").at(0);
  EXPECT_EQ(used.at("peak_bytes"), 4096);
  EXPECT_EQ(used.at("calls").at("hipMalloc"), 2);
  EXPECT_EQ(used.at("uploads").at(0), nlohmann::json({{"bytes", 2048}, {"pinned", false}, {"count", 2}}));
  EXPECT_EQ(report.at("devices").at(1).at("allocations"), 0);
}

TEST(HipsimCheck, ListsUnknownInstructionsWithoutRunning) {
  const std::string command = std::string("'" HIPSIM_CHECK "' '") + object_path("gfx1201") + "'";
  FILE* pipe = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor): the build's own paths
  ASSERT_NE(pipe, nullptr);
  std::string output(4096, '\0');
  output.resize(std::fread(output.data(), 1, output.size(), pipe));
  EXPECT_NE(pclose(pipe), 0);
  EXPECT_THAT(output, HasSubstr("kernel unsimulated_instruction: `v_lerp_u8"));
  EXPECT_EQ(std::count(output.begin(), output.end(), '\n'), 1) << output;
}

}  // namespace
}  // namespace hipsim_test
