// Seeded inputs and weights, the same on every system.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "ops/program.h"
#include "ops/step.h"

namespace ruddle::harness {

// Owns the bytes of the weights that it makes.
class RandomData {
 public:
  explicit RandomData(uint64_t seed) : state_(seed) {}

  uint64_t bits();
  int below(int bound);
  float uniform(float low, float high);
  float normal();
  std::vector<float> normals(size_t count, float deviation = 1);
  // Values that survive rounding to 8 bits: whole multiples of a step, reaching 127 steps in each run of 32.
  void fill_exact(std::span<float> values, float size);
  std::vector<PageId> shuffled_pages(int count);

  // Blocks with every code bit and small scale random. Values are roughly `deviation` in size.
  Weight weight(WeightType type, int rows, int columns, float deviation);
  // Sized to turn inputs of about 1 into results of about 1.
  Weight matrix(WeightType type, int rows, int columns);
  // With weights between 0.5 and 1.5.
  RmsNorm norm(int width);
  // In f32.
  Weight weight_from(std::span<const float> values, int columns);
  // The same values at another address and under another name.
  Weight copy_of(const Weight& original);

 private:
  Weight keep(WeightType type, int rows, int columns, std::vector<std::byte> bytes);

  uint64_t state_;
  std::deque<std::vector<std::byte>> tensors_;
};

}  // namespace ruddle::harness
