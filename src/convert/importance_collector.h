// Makes an importance matrix: runs a model an op at a time, and sums the squares of each matrix's inputs.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/gguf.h"
#include "placement/plan.h"

namespace ruddle {

class ImportanceCollector {
 public:
  // The plan has an f16 cache, and fails unless it puts the model on one device. The program outlives this.
  ImportanceCollector(const Program& program, Device& device, const Plan& plan, int threads);

  // One text from its start, of at most the plan's context.
  void add_chunk(std::span<const Token> tokens);
  // In llama-imatrix's format, for those of the matrices that `model` stores.
  void write(const Path& output, const Gguf& model, const std::string& dataset) const;

 private:
  struct Sums {
    std::vector<double> squares;  // [matrices][columns]
    std::vector<double> counts;   // [matrices]: rows seen
  };

  void observe(const Op& op, int rows);
  void observe_experts(const Experts& op, int rows);
  std::vector<float> input_of(BufferId buffer, const std::optional<RmsNorm>& norm, int rows);
  // Rows are `stride` apart, and start with the matrix's columns.
  void add_rows(const Weight& weight, int matrix, int matrices, std::span<const float> rows, size_t stride);

  const Program& program_;
  StepLimits limits_;
  std::unique_ptr<Backend> backend_;
  StageBackend* stage_;
  // No backend shows experts' hidden values, so the CPU makes them again, with an op for each expert.
  Program gates_;
  std::map<std::string, int> first_gates_;  // By the name of the gate's tensor.
  std::unique_ptr<Device> cpu_;
  std::unique_ptr<Backend> gate_backend_;
  std::map<std::string, Sums> sums_;
  int chunks_ = 0;
  int chunk_tokens_ = 0;
};

}  // namespace ruddle
