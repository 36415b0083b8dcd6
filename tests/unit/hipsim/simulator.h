#pragma once

// The simulator as a client sees it: HIP's C functions, and a fixture that loads the test kernels.

#include <gmock/gmock.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#include "kernels/arguments.h"

extern "C" {
int hipInit(unsigned flags);
int hipGetDeviceCount(int* count);
int hipSetDevice(int device);
int hipGetDeviceProperties(void* properties, int device);
int hipGetDevicePropertiesR0600(void* properties, int device);
int hipDeviceGetAttribute(int* value, int attribute, int device);
int hipDeviceGetUuid(char* uuid, int device);
int hipDeviceGetPCIBusId(char* text, int room, int device);
int hipMemGetInfo(size_t* free, size_t* total);
int hipMalloc(void** pointer, size_t bytes);
int hipFree(void* pointer);
int hipHostMalloc(void** pointer, size_t bytes, unsigned flags);
int hipHostFree(void* pointer);
int hipHostRegister(void* pointer, size_t bytes, unsigned flags);
int hipHostUnregister(void* pointer);
int hipDeviceCanAccessPeer(int* can_access, int device, int peer);
int hipDeviceEnablePeerAccess(int peer, unsigned flags);
int hipMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                       void* stream);
int hipMemcpyHtoDAsync(void* to, const void* from, size_t bytes, void* stream);
int hipMemcpyDtoHAsync(void* to, const void* from, size_t bytes, void* stream);
int hipMemsetD8Async(void* to, unsigned char value, size_t bytes, void* stream);
int hipStreamCreateWithFlags(void** stream, unsigned flags);
int hipStreamSynchronize(void* stream);
int hipEventCreateWithFlags(void** event, unsigned flags);
int hipEventRecord(void* event, void* stream);
int hipEventQuery(void* event);
int hipEventSynchronize(void* event);
int hipEventElapsedTime(float* milliseconds, void* start, void* stop);
int hipModuleLoadData(void** module, const void* image);
int hipModuleGetFunction(void** function, void* module, const char* name);
int hipModuleLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned lds_bytes, void* stream,
                          void** parameters, void** extra);
int hipStreamBeginCapture(void* stream, int mode);
int hipStreamEndCapture(void* stream, void** graph);
int hipGraphInstantiate(void** executable, void* graph, void** error_node, char* log, size_t log_bytes);
int hipGraphLaunch(void* executable, void* stream);
int hipGetLastError();
const char* hipGetErrorName(int error);
const char* hipSimLastMessage();
void hipSimReset();
}

namespace hipsim_test {

using Words = std::vector<uint32_t>;

inline constexpr int kIllegalAddress = 700;
inline constexpr int kLaunchFailure = 719;

inline Words random_words(size_t count) {
  std::mt19937 random(count);
  Words words(count);
  for (uint32_t& word : words) word = random();
  return words;
}

inline std::string object_path(const std::string& target) { return HIPSIM_TEST_OBJECTS "/" + target + ".co"; }

struct Shape {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned lds_bytes = 0;
};

inline Shape blocks_of(unsigned blocks, unsigned threads, unsigned lds_bytes = 0) {
  return {{blocks, 1, 1}, {threads, 1, 1}, lds_bytes};
}

class Simulator : public testing::Test {
 protected:
  void SetUp() override { TearDown(); }
  void TearDown() override {
    hipSimReset();
    for (const char* variable : {"HIPSIM_FAIL", "HIPSIM_REPORT", "HIPSIM_BRANCH_LIMIT", "HIPSIM_PIN_LIMIT",
                                 "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES",
                                 "HSA_OVERRIDE_GFX_VERSION", "HSA_OVERRIDE_GFX_VERSION_2"}) {
      unsetenv(variable);
    }
  }

  // The simulator starts afresh, and reads the environment at the next call.
  static void set(const char* variable, const std::string& value) {
    hipSimReset();
    setenv(variable, value.c_str(), 1);
  }

  int load(const std::string& target) {
    std::ifstream file(object_path(target), std::ios::binary);
    const std::vector<char> image(std::istreambuf_iterator<char>(file), {});
    return hipModuleLoadData(&module_, image.data());
  }

  void start(const std::string& target, const std::string& settings = "") {
    set("HIPSIM_DEVICES", target + settings);
    ASSERT_EQ(load(target), 0);
  }

  static void* allocate(size_t bytes) {
    void* pointer = nullptr;
    EXPECT_EQ(hipMalloc(&pointer, bytes), 0);
    return pointer;
  }

  static void* upload(const Words& words) {
    void* pointer = allocate(words.size() * 4);
    EXPECT_EQ(hipMemcpyHtoDAsync(pointer, words.data(), words.size() * 4, nullptr), 0);
    return pointer;
  }

  static Words download(const void* pointer, size_t count) {
    Words words(count);
    EXPECT_EQ(hipMemcpyDtoHAsync(words.data(), pointer, count * 4, nullptr), 0);
    EXPECT_EQ(hipStreamSynchronize(nullptr), 0) << hipSimLastMessage();
    return words;
  }

  void* function(const std::string& kernel) {
    void* found = nullptr;
    EXPECT_EQ(hipModuleGetFunction(&found, module_, kernel.c_str()), 0);
    return found;
  }

  int launch(const std::string& kernel, const Shape& shape, Arguments arguments, void* stream = nullptr) {
    void* parameters[] = {&arguments};
    return hipModuleLaunchKernel(function(kernel), shape.grid[0], shape.grid[1], shape.grid[2],
                                 shape.block[0], shape.block[1], shape.block[2], shape.lds_bytes, stream,
                                 parameters, nullptr);
  }

  // Runs a kernel on zeroed output, and returns that output.
  Words run(const std::string& kernel, const Shape& shape, const Words& input, size_t outputs,
            int option = 0) {
    void* output = upload(Words(outputs));
    EXPECT_EQ(launch(kernel, shape, {upload(input), output, option}), 0);
    return download(output, outputs);
  }

  // Runs a kernel that should fault with `error`, and returns the message.
  std::string fault(int error, const std::string& kernel, const Shape& shape, size_t words, int option = 0) {
    EXPECT_EQ(launch(kernel, shape, {upload(random_words(words)), upload(Words(words)), option}), 0);
    EXPECT_EQ(hipStreamSynchronize(nullptr), error);
    return hipSimLastMessage();
  }

 private:
  void* module_ = nullptr;
};

}  // namespace hipsim_test
