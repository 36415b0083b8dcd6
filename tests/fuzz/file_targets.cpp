#include <fstream>

#include "formats/gguf_header.h"
#include "formats/safetensors.h"
#include "formats/tensor_types.h"
#include "fuzz/targets.h"
#include "placement/rules/rule_file.h"
#include "text/tokenizer.h"
#include "unit/rules/placing_test.h"

namespace ruddle::fuzz {
namespace {

using Bytes = std::span<const std::byte>;

bool lies_within(Bytes part, Bytes file) { return part.begin() >= file.begin() && part.end() <= file.end(); }

}  // namespace

void gguf(std::string_view input) {
  const Bytes file = std::as_bytes(std::span(input));
  const std::optional<uint64_t> header_size = gguf_header_size(file, "input");
  const GgufHeader header = parse_gguf(file, "input");
  RUDDLE_INVARIANT(header_size.has_value());
  for (const GgufTensor& tensor : header.tensors) {
    const TensorType& type = *find_tensor_type(tensor.type_id);
    RUDDLE_INVARIANT(tensor.data.size() == tensor.elements() / type.block_weights * type.block_bytes);
    RUDDLE_INVARIANT(lies_within(tensor.data, file));
  }

  const Tokenizer own(read_vocabulary(header.metadata));
  const std::vector<TokenId> tokens = own.encode("<s> ab  Abc\n\u00e9\xFF</s>");
  for (const TokenId token : tokens) RUDDLE_INVARIANT(token >= 0 && token < own.vocabulary().size());
  own.decode(tokens);
  for (TokenId token = 0; token < own.vocabulary().size(); ++token) own.bytes(token, true);
}

void safetensors(std::string_view input) {
  const Bytes file = std::as_bytes(std::span(input));
  const std::optional<uint64_t> header_size = safetensors_header_size(file, "input");
  const SafetensorMap tensors = parse_safetensors(file, "input");
  RUDDLE_INVARIANT(header_size.has_value());
  for (const auto& [name, tensor] : tensors) RUDDLE_INVARIANT(lies_within(tensor.data, file));
}

void rules(std::string_view input) {
  static const Model kModel = NarrowModel{.architecture = "deepseek2", .experts = 4}.load();
  static const ScratchFolder kFolder;
  // Not write_file, which waits for the disk.
  std::ofstream(kFolder / "rules.yaml", std::ios::binary) << input;
  const auto weights = kModel.program().weights();
  for (const auto& [name, place] : place_by_rules(kFolder / "rules.yaml", kModel).tensors)
    RUDDLE_INVARIANT(std::ranges::count(weights, name, &Weight::name) > 0);
}

}  // namespace ruddle::fuzz
