#include "formats/safetensors.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/printable.h"
#include "formats/json_value.h"

namespace ruddle {
namespace {

// docs/files.md states these.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr size_t kMaxDimensions = 8;
constexpr int64_t kMaxElements = int64_t{1} << 40;
constexpr std::string_view kRemedy = "; download the file again";

// Empty for the types narrower than a byte, and any that are newer than this list.
std::optional<uint64_t> element_bytes(std::string_view dtype) {
  if (dtype == "BOOL" || dtype == "U8" || dtype == "I8" || dtype.starts_with("F8_")) return 1;
  if (dtype.ends_with("16")) return 2;
  if (dtype.ends_with("32")) return 4;
  if (dtype.ends_with("64")) return 8;
  return std::nullopt;
}

struct Entry {
  std::string name;
  Safetensor tensor;
  uint64_t begin = 0;  // From the start of the data.
  uint64_t end = 0;
};

Entry read_entry(const JsonValue& json) {
  Entry entry{json.key(), {json["dtype"].string()}};
  int64_t elements = 1;
  for (const JsonValue& item : json["shape"].items()) {
    const int64_t length = item.integer();
    if (length < 0 || (elements > 0 && length > kMaxElements / elements) ||
        entry.tensor.shape.size() == kMaxDimensions) {
      json.reject(
          fmt::format(", beyond the limits of {} dimensions and 2^40 values{}", kMaxDimensions, kRemedy));
    }
    elements *= length;
    entry.tensor.shape.push_back(length);
  }
  const auto offsets = json["data_offsets"].items();
  if (offsets.size() != 2 || offsets[0].integer() < 0 || offsets[1].integer() < offsets[0].integer()) {
    json.reject(fmt::format(", whose offsets are not a range{}", kRemedy));
  }
  entry.begin = offsets[0].integer();
  entry.end = offsets[1].integer();
  const auto bytes_each = element_bytes(entry.tensor.dtype);
  if (bytes_each && entry.end - entry.begin != elements * *bytes_each) {
    json.reject(fmt::format(", whose offsets don't span its {} bytes{}", elements * *bytes_each, kRemedy));
  }
  return entry;
}

// The header's text follows its size.
uint64_t stated_header_size(std::span<const std::byte> file, std::string_view name) {
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.starts_with("version https://git-lfs")) fail("{} is a Git LFS pointer; run `git lfs pull`", name);
  uint64_t size = 0;
  if (text.size() >= sizeof size) std::memcpy(&size, text.data(), sizeof size);
  if (size > kMaxHeaderBytes) {
    fail("{} is not safetensors: it claims a header of {} bytes, and the limit is {}{}", name, size,
         kMaxHeaderBytes, kRemedy);
  }
  return size;
}

std::string_view header_of(std::span<const std::byte> file, const std::string& name) {
  const uint64_t size = stated_header_size(file, name);
  if (sizeof size + size > file.size()) {
    fail("{} is cut short in its header: expected at least {} bytes, found {}{}", name, sizeof size + size,
         file.size(), kRemedy);
  }
  return {reinterpret_cast<const char*>(file.data()) + sizeof size, size};
}

std::set<std::string> weight_file_names(const Path& folder) {
  std::error_code error;
  if (std::filesystem::exists(folder / "model.safetensors", error)) return {"model.safetensors"};
  const JsonValue index = JsonValue::read_if_present(folder / "model.safetensors.index.json");
  if (!index) {
    fail(
        "{} has no model.safetensors or model.safetensors.index.json; download the weights, or if they are "
        ".bin files, save them again with transformers' save_pretrained",
        folder.string());
  }
  std::set<std::string> names = shards_in_index(index);
  for (const std::string& name : names) {
    if (!std::filesystem::exists(folder / name, error)) {
      fail("shard {} is missing from {}; download it", printable(name), folder.string());
    }
  }
  return names;
}

}  // namespace

bool Safetensor::has_shape(std::span<const int> expected) const {
  return std::ranges::equal(shape, expected, [](uint64_t a, int b) { return std::cmp_equal(a, b); });
}

std::optional<WeightType> Safetensor::float_type() const {
  for (const WeightFormat& format : weight_formats()) {
    if (!format.quantized && format.name == dtype) return format.type;
  }
  return std::nullopt;
}

SafetensorMap parse_safetensors(std::span<const std::byte> file, const std::string& name) {
  const std::string_view header = header_of(file, name);
  const uint64_t start = sizeof(uint64_t) + header.size();
  std::vector<Entry> entries;
  for (const JsonValue& member : JsonValue::parse(header, name).members()) {
    if (member.key() != "__metadata__") entries.push_back(read_entry(member));
  }
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::pair(a.begin, a.end) < std::pair(b.begin, b.end);
  });
  uint64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin < end)
      fail("{} is corrupt: tensor {} overlaps another{}", name, printable(entry.name), kRemedy);
    end = entry.end;
  }
  if (start + end > file.size()) {
    fail("{} is cut short: expected {} bytes, found {}{}", name, start + end, file.size(), kRemedy);
  }
  SafetensorMap tensors;
  for (Entry& entry : entries) {
    entry.tensor.data = file.subspan(start + entry.begin, entry.end - entry.begin);
    tensors.emplace(std::move(entry.name), std::move(entry.tensor));
  }
  return tensors;
}

std::optional<uint64_t> safetensors_header_size(std::span<const std::byte> start, std::string_view name) {
  const uint64_t size = sizeof(uint64_t) + stated_header_size(start, name);
  return size <= start.size() ? std::optional(size) : std::nullopt;
}

std::set<std::string> shards_in_index(const JsonValue& index) {
  std::set<std::string> names;
  for (const JsonValue& shard : index["weight_map"].members()) {
    if (shard.string().find_first_of("/\\:") != std::string::npos) {
      shard.reject("; a shard must be a file beside the index");
    }
    names.insert(shard.string());
  }
  return names;
}

Safetensors::Safetensors(const Path& folder) {
  for (const std::string& name : weight_file_names(folder)) add_shard(MappedFile(folder / name));
}

Safetensors::Safetensors(std::vector<MappedFile> shards) {
  for (MappedFile& shard : shards) add_shard(std::move(shard));
}

void Safetensors::add_shard(MappedFile shard) {
  const MappedFile& file = files_.emplace_back(std::move(shard));
  SafetensorMap found = parse_safetensors(file.bytes(), file.path().string());
  tensors_.merge(found);
  if (!found.empty()) {
    fail("{} repeats tensor {} of another shard; download all the shards again", file.path().string(),
         printable(found.begin()->first));
  }
}

}  // namespace ruddle
