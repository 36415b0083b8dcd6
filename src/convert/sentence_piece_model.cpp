#include "convert/sentence_piece_model.h"

#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "base/mapped_file.h"

namespace ruddle {
namespace {

// Field numbers of sentencepiece_model.proto.
enum ModelField { kPiece = 1, kTrainer = 2, kNormalizer = 3 };
enum PieceField { kText = 1, kScore = 2, kKind = 3 };
enum TrainerField { kAlgorithm = 3 };
enum NormalizerField { kCharacterMap = 2, kAddsPrefix = 3, kRemovesExtraSpaces = 4 };
constexpr uint64_t kBpeAlgorithm = 2;

// Walks the fields of one Protocol Buffers message.
class Fields {
 public:
  Fields(std::string_view message, const Path& path) : rest_(message), path_(path) {}

  bool next() {
    enum WireType { kVarint = 0, kEightBytes = 1, kSized = 2, kFourBytes = 5 };
    if (rest_.empty()) return false;
    const uint64_t tag = varint();
    const uint64_t wire_type = tag & 7;
    number_ = tag >> 3;
    integer_ = wire_type == kVarint ? varint() : 0;
    bytes_ = {};
    if (wire_type == kSized) {
      bytes_ = take(varint());
    } else if (wire_type != kVarint) {
      require(wire_type == kEightBytes || wire_type == kFourBytes);
      bytes_ = take(wire_type == kEightBytes ? 8 : 4);
    }
    return true;
  }

  uint64_t number() const { return number_; }
  uint64_t integer() const { return integer_; }
  std::string_view bytes() const { return bytes_; }
  Fields message() const { return {bytes_, path_}; }

  float real() const {
    float value = 0;
    require(bytes_.size() == sizeof value);
    std::memcpy(&value, bytes_.data(), sizeof value);
    return value;
  }

  void require(bool valid) const {
    if (!valid) fail("{} is not a whole SentencePiece model; download it again", path_.string());
  }

 private:
  std::string_view take(uint64_t count) {
    require(count <= rest_.size());
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      require(shift < 64);
      const auto byte = static_cast<uint8_t>(take(1).front());
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
  }

  std::string_view rest_;
  const Path& path_;
  uint64_t number_ = 0;
  uint64_t integer_ = 0;
  std::string_view bytes_;
};

void read_piece(Fields fields, int64_t id, TokenTable& tokens) {
  std::string text;
  uint64_t kind = 1;  // GGUF numbers the kinds as SentencePiece does.
  while (fields.next()) {
    if (fields.number() == kText) text = fields.bytes();
    if (fields.number() == kScore) tokens.set_score(id, fields.real());
    if (fields.number() == kKind) kind = fields.integer();
  }
  fields.require(kind >= 1 && kind <= static_cast<uint64_t>(TokenKind::kByte));
  tokens.set(id, std::move(text), static_cast<TokenKind>(kind));
}

bool is_bpe(Fields trainer) {
  while (trainer.next()) {
    if (trainer.number() == kAlgorithm) return trainer.integer() == kBpeAlgorithm;
  }
  return false;
}

void read_normalizer(Fields fields, Metadata& metadata) {
  bool adds_prefix = true;
  bool removes_spaces = true;
  bool maps_characters = false;
  while (fields.next()) {
    if (fields.number() == kAddsPrefix) adds_prefix = fields.integer() != 0;
    if (fields.number() == kRemovesExtraSpaces) removes_spaces = fields.integer() != 0;
    if (fields.number() == kCharacterMap) maps_characters = !fields.bytes().empty();
  }
  if (removes_spaces || maps_characters) {
    log_warning(
        "tokenizer.model normalizes text and Ruddle doesn't; extra spaces and rare characters may differ");
  }
  metadata.set("tokenizer.ggml.add_space_prefix", MetadataValue::boolean(adds_prefix));
}

}  // namespace

void read_sentence_piece_model(const Path& path, TokenTable& tokens, Metadata& metadata) {
  const MappedFile file(path);
  Fields fields({reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()}, path);
  int64_t pieces = 0;
  std::optional<bool> bpe;
  while (fields.next()) {
    if (fields.number() == kPiece) read_piece(fields.message(), pieces++, tokens);
    if (fields.number() == kTrainer) bpe = is_bpe(fields.message());
    if (fields.number() == kNormalizer) read_normalizer(fields.message(), metadata);
  }
  fields.require(pieces > 0 && bpe);
  if (!*bpe) fail("{} is not a BPE model; use a model with a BPE tokenizer", path.string());
  metadata.set("tokenizer.ggml.model", MetadataValue::string("llama"));
  metadata.set("tokenizer.ggml.add_bos_token", MetadataValue::boolean(true));
}

}  // namespace ruddle
