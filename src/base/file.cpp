#include "base/file.h"

#include <array>
#include <random>

#include "base/error.h"

namespace ruddle {
namespace {

void append_utf8(std::string& text, char32_t code) {
  constexpr std::array<unsigned, 4> kLeads = {0x00, 0xC0, 0xE0, 0xF0};
  const int continuations = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(kLeads[continuations] | code >> (6 * continuations));
  for (int i = continuations - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

std::string decode_utf16(std::string_view bytes, bool big_endian, const Path& path) {
  size_t position = 0;
  const auto require = [&](bool valid) {
    if (!valid) fail("{} is broken UTF-16 near byte {}; save it as UTF-8", path.string(), position);
  };
  const auto next_unit = [&] {
    require(position + 2 <= bytes.size());
    const auto low = static_cast<uint8_t>(bytes[position + big_endian]);
    const auto high = static_cast<uint8_t>(bytes[position + !big_endian]);
    position += 2;
    return static_cast<char32_t>(high << 8 | low);
  };
  std::string text;
  while (position < bytes.size()) {
    char32_t code = next_unit();
    if (code >= 0xD800 && code < 0xE000) {
      const char32_t second = next_unit();
      require(code < 0xDC00 && second >= 0xDC00 && second < 0xE000);
      code = 0x10000 + ((code - 0xD800) << 10) + (second - 0xDC00);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

std::string read_to_end(const std::function<size_t(std::span<std::byte>)>& read_some) {
  std::string contents;
  std::array<char, 65536> chunk;
  while (const size_t count = read_some(std::as_writable_bytes(std::span(chunk))))
    contents.append(chunk.data(), count);
  return contents;
}

std::string read_text_file(const Path& path) { return decode_text(read_file(path), path); }

std::string decode_text(std::string text, const Path& path) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text = decode_utf16(text, text[0] == '\xFE', path);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

void write_file(const Path& path, std::string_view contents) {
  OutputFile file(path);
  file.write(contents);
  file.commit();
}

OutputFile::OutputFile(Path path, Unfinished unfinished) : path_(std::move(path)), unfinished_(unfinished) {
  std::error_code error;
  if (std::filesystem::exists(path_, error)) {
    if (!std::filesystem::is_regular_file(path_, error)) {
      fail("can't write {}: it is a folder or a device; name a file", path_.string());
    }
    path_ = std::filesystem::canonical(path_);  // Write through a link rather than over it.
  }
  if (unfinished_ == Unfinished::kResumes) temporary_ = Path(path_) += ".partial";
  open();
}

Path OutputFile::unused_name() const {
  std::random_device random;
  return Path(path_).replace_filename(fmt::format(".ruddle-{:08x}{:08x}.tmp", random(), random()));
}

}  // namespace ruddle
