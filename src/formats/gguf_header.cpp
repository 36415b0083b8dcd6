#include "formats/gguf_header.h"

#include <algorithm>
#include <bit>
#include <type_traits>

#include "base/arithmetic.h"
#include "base/units.h"
#include "formats/tensor_types.h"

namespace ruddle {
namespace {

static_assert(std::endian::native == std::endian::little);

// docs/files.md states these.
constexpr uint64_t kMaxKeys = 1 << 16;
constexpr uint64_t kMaxTensors = 1 << 20;
constexpr uint64_t kMaxNameBytes = 65535;
constexpr uint64_t kMaxHeaderBytes = kGiB;
constexpr uint64_t kMaxValues = 1 << 24;  // In all arrays together.
constexpr int kMaxArrayDepth = 8;
constexpr uint64_t kMaxDimensions = 4;
constexpr uint64_t kMaxTensorElements = uint64_t{1} << 40;
constexpr uint64_t kMaxTensorOffset = uint64_t{1} << 50;
constexpr int64_t kMaxAlignment = 1 << 20;

class HeaderCutShort : public Error {
 public:
  using Error::Error;
};

struct TensorEntry {
  GgufTensor tensor;
  uint64_t offset = 0;  // From the start of the data.
  uint64_t bytes = 0;
};

std::string_view guess_other_format(std::string_view start) {
  if (start.starts_with("version https://git-lfs")) return "it is a Git LFS pointer; run `git lfs pull`";
  if (start.starts_with("<")) return "it looks like a web page; download the file itself";
  if (start.starts_with("lmgg") || start.starts_with("fmgg") || start.starts_with("tjgg")) {
    return "it has the older GGML format; download a GGUF version of the model";
  }
  if (start.size() > 8 && start[8] == '{') return "it looks like safetensors; name the folder that holds it";
  return "name a .gguf file, a Hugging Face folder or hf:owner/repo";
}

class Parser {
 public:
  Parser(std::span<const std::byte> file, std::string_view name) : file_(file), name_(name) {}

  GgufHeader parse() {
    GgufHeader header;
    std::vector<TensorEntry> entries = read_header(header);
    if (!entries.empty()) locate_data(entries, alignment(header.metadata));
    for (TensorEntry& entry : entries) header.tensors.push_back(std::move(entry.tensor));
    return header;
  }

  uint64_t measure() {
    GgufHeader header;
    read_header(header);
    return position_;
  }

 private:
  std::vector<TensorEntry> read_header(GgufHeader& header) {
    header.version = read_version();
    const uint64_t tensor_count = read_count(kMaxTensors, "tensors");
    const uint64_t key_count = read_count(kMaxKeys, "metadata keys");
    for (uint64_t i = 0; i < key_count; ++i) {
      std::string key = read_string(kMaxNameBytes);
      if (header.metadata.contains(key)) corrupt("key {} appears twice", printable(key));
      header.metadata.set(std::move(key), read_value());
    }
    std::vector<TensorEntry> entries;
    while (entries.size() < tensor_count) entries.push_back(read_tensor_entry());
    return entries;
  }

  template <class... Args>
  [[noreturn]] void corrupt(fmt::format_string<Args...> format, Args&&... args) const {
    fail("{} is corrupt: {}; download or convert it again", name_,
         fmt::format(format, std::forward<Args>(args)...));
  }

  void require_header_bytes(uint64_t count) const {
    if (position_ + count > kMaxHeaderBytes) corrupt("its header is over the limit of 1 GiB");
    if (position_ + count > file_.size()) {
      throw HeaderCutShort(fmt::format(
          "{} is cut short in its header: expected at least {} bytes, found {}; download it again", name_,
          position_ + count, file_.size()));
    }
  }

  std::string_view take(uint64_t count) {
    require_header_bytes(count);
    const std::string_view bytes(reinterpret_cast<const char*>(file_.data()) + position_, count);
    position_ += count;
    return bytes;
  }

  template <class Number>
  Number read() {
    Number number;
    take(sizeof number).copy(reinterpret_cast<char*>(&number), sizeof number);
    return number;
  }

  uint64_t read_count(uint64_t limit, std::string_view what) {
    const auto count = read<uint64_t>();
    if (count > limit) corrupt("it claims {} {}, and the limit is {}", count, what, limit);
    return count;
  }

  std::string read_string(uint64_t limit) {
    return std::string(take(read_count(limit, "bytes in a string")));
  }

  uint32_t read_version() {
    const std::string_view start(reinterpret_cast<const char*>(file_.data()), file_.size());
    if (!kGgufMagic.starts_with(start.substr(0, kGgufMagic.size()))) {
      fail("{} is not a GGUF file: {}", name_, guess_other_format(start));
    }
    take(kGgufMagic.size());
    const auto version = read<uint32_t>();
    if (version == 2U << 24 || version == 3U << 24) {
      fail("{} is a big-endian GGUF file; download the little-endian one", name_);
    }
    if (version != 2 && version != 3) {
      fail("{} has GGUF version {}, and Ruddle reads 2 and 3; download or convert it again", name_, version);
    }
    return version;
  }

  ValueType read_type() {
    const auto id = read<uint32_t>();
    if (id > static_cast<uint32_t>(ValueType::kFloat64)) corrupt("value type {} is unknown", id);
    return static_cast<ValueType>(id);
  }

  MetadataValue read_value() {
    const ValueType type = read_type();
    return type == ValueType::kArray ? read_array(1) : read_elements(type, false, 1, 0);
  }

  MetadataValue read_array(int depth) {
    if (depth > kMaxArrayDepth) corrupt("its arrays nest deeper than the limit of {}", kMaxArrayDepth);
    const ValueType type = read_type();
    const uint64_t count = read_count(kMaxValues, "values in an array");
    values_ += count;
    if (values_ > kMaxValues) corrupt("its arrays hold more than the limit of {} values", kMaxValues);
    return read_elements(type, true, count, depth);
  }

  template <class Element, class Read>
  std::vector<Element> read_many(uint64_t count, uint64_t least_bytes_each, Read read_one) {
    require_header_bytes(count * least_bytes_each);  // So that memory is bounded by the file's real size.
    std::vector<Element> elements;
    elements.reserve(count);
    while (elements.size() < count) elements.push_back(read_one());
    return elements;
  }

  MetadataValue read_elements(ValueType type, bool is_array, uint64_t count, int depth) {
    MetadataValue value{type, is_array};
    if (type == ValueType::kString) {
      value.elements = read_many<std::string>(count, 8, [&] { return read_string(kMaxHeaderBytes); });
    } else if (type == ValueType::kArray) {
      value.elements = read_many<MetadataValue>(count, 12, [&] { return read_array(depth + 1); });
    } else {
      visit_number_type(type, [&]<class Stored>() {
        using Held = std::conditional_t<std::is_integral_v<Stored>, int64_t, double>;
        value.elements = read_many<Held>(count, sizeof(Stored), [&] { return read<Stored>(); });
      });
    }
    return value;
  }

  TensorEntry read_tensor_entry() {
    TensorEntry entry;
    GgufTensor& tensor = entry.tensor;
    tensor.name = read_string(kMaxNameBytes);
    const std::string name = printable(tensor.name);
    const auto dimensions = read<uint32_t>();
    if (dimensions > kMaxDimensions) {
      corrupt("tensor {} has {} dimensions, and the limit is {}", name, dimensions, kMaxDimensions);
    }
    uint64_t elements = 1;
    for (uint32_t i = 0; i < dimensions; ++i) {
      const auto length = read<uint64_t>();
      if (length == 0) corrupt("tensor {} is empty", name);
      if (length > kMaxTensorElements / elements) corrupt("tensor {} is over the limit of 2^40 values", name);
      elements *= length;
      tensor.shape.push_back(length);
    }
    if (tensor.shape.empty()) tensor.shape = {1};
    tensor.type_id = read<uint32_t>();
    entry.offset = read_count(kMaxTensorOffset, "bytes before a tensor");

    const TensorType* type = find_tensor_type(tensor.type_id);
    if (type == nullptr) {
      fail(
          "{}: tensor {} has type id {}, which is retired or belongs to a fork of the format; use a "
          "standard GGUF file of this model, such as its Q4_K_M",
          name_, name, tensor.type_id);
    }
    if (tensor.shape[0] % type->block_weights != 0) {
      corrupt("tensor {} has rows of {}, but type id {} ({}) has blocks of {}", name, tensor.shape[0],
              type->id, type->name, type->block_weights);
    }
    entry.bytes = elements / type->block_weights * type->block_bytes;
    return entry;
  }

  uint64_t alignment(const Metadata& metadata) const {
    const int64_t value = metadata.integer("general.alignment").value_or(kGgufDefaultAlignment);
    if (value < 8 || value > kMaxAlignment || !std::has_single_bit(static_cast<uint64_t>(value))) {
      corrupt("general.alignment is {}, not a power of two from 8 to {}", value, kMaxAlignment);
    }
    return value;
  }

  // Some forks give a standard id another layout. Only the room that the tensor takes shows it.
  [[noreturn]] void fail_on_size(const TensorEntry& entry, uint64_t room) const {
    fail(
        "{}: tensor {} has type id {} ({}), which takes {} bytes, but the file gives it {}; it is corrupt "
        "or from a fork of the format, so use a standard GGUF file of this model",
        name_, printable(entry.tensor.name), entry.tensor.type_id,
        find_tensor_type(entry.tensor.type_id)->name, entry.bytes, room);
  }

  void locate_data(std::vector<TensorEntry>& entries, uint64_t alignment) const {
    std::sort(entries.begin(), entries.end(),
              [](const TensorEntry& a, const TensorEntry& b) { return a.offset < b.offset; });
    if (entries.front().offset != 0) corrupt("its first tensor is at offset {}", entries.front().offset);
    for (size_t i = 0; i + 1 < entries.size(); ++i) {
      const uint64_t room = entries[i + 1].offset - entries[i].offset;
      if (room != round_up(entries[i].bytes, alignment)) fail_on_size(entries[i], room);
    }
    const uint64_t start = round_up(position_, alignment);
    const TensorEntry& last = entries.back();
    const uint64_t end = start + last.offset + last.bytes;
    if (end > file_.size()) {
      fail("{} is cut short: expected {} bytes, found {}; download it again", name_, end, file_.size());
    }
    const auto surplus = file_.subspan(std::min<uint64_t>(round_up(end, alignment), file_.size()));
    if (std::any_of(surplus.begin(), surplus.end(), [](std::byte byte) { return byte != std::byte{0}; })) {
      fail_on_size(last, file_.size() - start - last.offset);
    }
    for (TensorEntry& entry : entries) entry.tensor.data = file_.subspan(start + entry.offset, entry.bytes);
  }

  std::span<const std::byte> file_;
  std::string_view name_;
  uint64_t position_ = 0;
  uint64_t values_ = 0;
};

}  // namespace

GgufHeader parse_gguf(std::span<const std::byte> file, std::string_view name) {
  return Parser(file, name).parse();
}

std::optional<uint64_t> gguf_header_size(std::span<const std::byte> start, std::string_view name) {
  try {
    return Parser(start, name).measure();
  } catch (const HeaderCutShort&) {
    return std::nullopt;
  }
}

}  // namespace ruddle
