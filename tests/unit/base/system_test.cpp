// The thread pool, and what the process learns about its share of the machine.
#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/cpu_count.h"
#include "base/error.h"
#include "base/numa.h"
#include "base/system_files.h"
#include "base/system_memory.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "unit/scratch.h"

namespace ruddle {
namespace {

using namespace std::chrono_literals;

constexpr std::array kEightCpus = {0, 1, 2, 3, 4, 5, 6, 7};

class FakeMachine : public testing::Test {
 protected:
  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }

  const ScratchFolder folder;
  const std::string root = folder.path().string();
};

TEST_F(FakeMachine, UsesEveryAllowedCoreWithoutALimit) {
  EXPECT_EQ(default_thread_count(kEightCpus, root), 8);
  write("/proc/self/cgroup", "0::/\n");
  write("/sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(default_thread_count(kEightCpus, root), 8);
  EXPECT_EQ(default_thread_count(std::span(kEightCpus).first(4), root), 4);
}

TEST_F(FakeMachine, CountsHyperThreadsOfACoreOnce) {
  for (const int cpu : kEightCpus) {
    write(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
          fmt::format("{},{}\n", cpu % 4, cpu % 4 + 4));
  }
  EXPECT_EQ(default_thread_count(kEightCpus, root), 4);
  EXPECT_EQ(default_thread_count(std::array{0, 4, 5}, root), 2);
}

TEST_F(FakeMachine, UsesTheNumaNodesWithBothMemoryAndAnAllowedCpu) {
  using Nodes = std::vector<int>;
  EXPECT_EQ(usable_numa_nodes(root), Nodes());
  // Node 4 has no memory, and node 5 nothing else.
  write("/sys/devices/system/node/has_memory", "0-3,5\n");
  for (int node = 0; const char* cpus : {"0-3,20-23", "4-7", "8-11", "12-15", "16-19", ""})
    write(fmt::format("/sys/devices/system/node/node{}/cpulist", node++), fmt::format("{}\n", cpus));
  EXPECT_EQ(usable_numa_nodes(root), Nodes({0, 1, 2, 3}));
  write("/proc/self/status", "Cpus_allowed_list:\t0-23\nMems_allowed_list:\t1,3-5\n");
  EXPECT_EQ(usable_numa_nodes(root), Nodes({1, 3}));
  write("/proc/self/status", "Cpus_allowed_list:\t9,17-21\nMems_allowed_list:\t0-5\n");
  EXPECT_EQ(usable_numa_nodes(root), Nodes({0, 2}));
}

// The second word of a mapping's line. Empty on a system without NUMA.
std::string numa_policy_at(const void* address) {
  std::istringstream maps(read_system_file("/proc/self/numa_maps"));
  for (std::string start, policy, rest; maps >> start >> policy && std::getline(maps, rest);) {
    if (start == fmt::format("{:x}", reinterpret_cast<uintptr_t>(address))) return policy;
  }
  return "";
}

TEST(Numa, InterleavesMemoryWhereTheSystemAllowsIt) {
  const ReservedMemory memory(kMiB);
  std::vector<int> nodes = usable_numa_nodes();
  nodes.push_back(1023);  // Makes them several. The system leaves out a node that it lacks.
  if (!interleave_memory({memory.data(), kMiB}, nodes)) GTEST_SKIP() << "the system refuses NUMA policies";
  EXPECT_TRUE(numa_policy_at(memory.data()).starts_with("interleave:")) << numa_policy_at(memory.data());

  // That works only under the default policy, so this shows that reading in restores it.
  read_in_interleaved({memory.data(), kMiB}, nodes);
  EXPECT_TRUE(interleave_memory({memory.data(), kMiB}, nodes));
}

TEST(Numa, ARefusalLeavesTheMemoryUsable) {
  const ReservedMemory memory(kMiB);
  constexpr std::array kAbsentNodes = {1022, 1023};
  EXPECT_FALSE(interleave_memory({memory.data(), kMiB}, kAbsentNodes));
  memory.data()[kMiB - 1] = std::byte{7};
  read_in_interleaved({memory.data(), kMiB}, kAbsentNodes);
  EXPECT_EQ(memory.data()[kMiB - 1], std::byte{7});
}

TEST(ThreadPool, ATaskCanWaitForEarlierOnes) {
  for (const int threads : {1, 8}) {
    ThreadPool pool(threads);
    std::array<int, 6> values{};
    int pending = 3;
    pool.for_each(6, [&](int task, int) {
      if (task < 3) {
        std::this_thread::sleep_for(task * 1ms);  // Long enough for the others to stop spinning.
        values[task] = task + 1;
        --std::atomic_ref(pending);
      } else {
        ThreadPool::wait_for_earlier_tasks(std::atomic_ref(pending));
        values[task] = values[0] + values[1] + values[2];
      }
    });
    EXPECT_EQ(values, (std::array{1, 2, 3, 6, 6, 6}));
  }
}

TEST_F(FakeMachine, KeepsWithinAContainersQuota) {
  write("/proc/self/cgroup", "0::/\n");
  for (const auto& [limit, threads] : {std::pair{"400000 100000\n", 4},
                                       {"250000 100000\n", 2},
                                       {"10000 100000\n", 1},
                                       {"6400000 100000\n", 8},
                                       {"400000 0\n", 8}}) {
    write("/sys/fs/cgroup/cpu.max", limit);
    EXPECT_EQ(default_thread_count(kEightCpus, root), threads) << limit;
  }
}

TEST_F(FakeMachine, ObeysTheTightestQuotaAmongItsAncestors) {
  write("/proc/self/cgroup", "0::/pods/one/app\n");
  write("/sys/fs/cgroup/pods/one/app/cpu.max", "600000 100000\n");
  write("/sys/fs/cgroup/pods/cpu.max", "300000 100000\n");
  write("/sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(default_thread_count(kEightCpus, root), 3);
}

TEST_F(FakeMachine, ReadsAVersion1QuotaMountedWithoutItsPath) {
  write("/proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n0::/\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(default_thread_count(kEightCpus, root), 4);
  write("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(default_thread_count(kEightCpus, root), 8);
}

TEST_F(FakeMachine, ReportsTheLesserOfItsMemoryAndItsCgroups) {
  write("/proc/meminfo", "MemTotal:       16777216 kB\nMemFree: 1 kB\nMemAvailable:   12582912 kB\n");
  write("/proc/self/cgroup", "4:memory:/job\n0::/job\n");
  write("/sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(system_memory(root).total_bytes, 16 * kGiB);
  EXPECT_EQ(system_memory(root).available_bytes, 12 * kGiB);

  write("/sys/fs/cgroup/job/memory.max", std::to_string(8 * kGiB));
  write("/sys/fs/cgroup/job/memory.current", std::to_string(7 * kGiB));
  write("/sys/fs/cgroup/job/memory.stat", fmt::format("inactive_file {}\nactive_file {}\n", kGiB, 3 * kGiB));
  EXPECT_EQ(system_memory(root).total_bytes, 8 * kGiB);
  EXPECT_EQ(system_memory(root).available_bytes, 5 * kGiB);

  write("/sys/fs/cgroup/memory/job/memory.limit_in_bytes", std::to_string(2 * kGiB));
  write("/sys/fs/cgroup/memory/job/memory.usage_in_bytes", std::to_string(3 * kGiB));
  EXPECT_EQ(system_memory(root).total_bytes, 2 * kGiB);
  EXPECT_EQ(system_memory(root).available_bytes, 0);
}

TEST(ThreadPool, SizesItselfByTheAffinityMask) {
  std::thread([] {
    cpu_set_t one_cpu{};
    CPU_SET(sched_getcpu(), &one_cpu);
    ASSERT_EQ(sched_setaffinity(0, sizeof one_cpu, &one_cpu), 0);
    EXPECT_EQ(ThreadPool().size(), 1);
  }).join();
}

TEST(ThreadPool, RunsEachTaskOnceAndNeverTwoOnOneThread) {
  ThreadPool pool(4);
  std::array<std::atomic<bool>, 4> busy{};
  for (int job = 0; job < 3000; ++job) {
    if (job % 300 == 0) std::this_thread::sleep_for(1ms);  // Some jobs find the workers asleep.
    std::vector<int> runs(job % 13);
    pool.for_each(static_cast<int>(runs.size()), [&](int task, int thread) {
      EXPECT_FALSE(busy.at(thread).exchange(true));
      ++runs.at(task);
      busy.at(thread) = false;
    });
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
  }
}

TEST(ThreadPool, PassesOnAnErrorAndStaysUsable) {
  ThreadPool pool(3);
  std::atomic<int> runs = 0;
  const auto failing = [&](int task, int) {
    ++runs;
    if (task % 2 == 1) fail("task {}", task);
  };
  EXPECT_THROW(pool.for_each(10, failing), Error);
  pool.for_each(10, [&](int, int) { ++runs; });
  EXPECT_EQ(runs, 20);
}

TEST(ThreadPool, SleepsWhenIdleAndWakesForWork) {
  constexpr int kThreads = 4;
  ThreadPool pool(kThreads);
  for (int round = 0; round < 2; ++round) {
    // Each task waits for the others, so every thread must take one.
    std::array<pid_t, kThreads> ids{};
    std::atomic<int> arrived = 0;
    pool.for_each(kThreads, [&](int, int thread) {
      ids.at(thread) = gettid();
      for (++arrived; arrived < kThreads;) std::this_thread::yield();
    });
    for (const pid_t worker : std::span(ids).subspan(1)) {
      const auto status = [&] { return read_system_file(fmt::format("/proc/self/task/{}/status", worker)); };
      const auto asleep = [&] { return status().find("(sleeping)") != std::string::npos; };
      for (int wait = 0; wait < 10000 && !asleep(); ++wait) std::this_thread::sleep_for(1ms);
      EXPECT_TRUE(asleep());
    }
  }
}

TEST(ReservedMemory, RefusesAnImpossibleSize) { EXPECT_THROW(ReservedMemory(size_t{1} << 60), Error); }

}  // namespace
}  // namespace ruddle
