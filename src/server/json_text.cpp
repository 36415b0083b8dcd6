#include "server/json_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/printable.h"

namespace ruddle::server {
namespace {

// The library's own builder has no limits, and takes quadratic time over the members of an ordered object.
class Builder {
 public:
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t&) { return false; }
  bool start_array(size_t) { return open(); }
  bool start_object(size_t) { return open(); }

  bool key(std::string& name) {
    levels_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() { return add(std::move(close().values)); }

  bool end_object() {
    Level level = close();
    std::vector<std::string_view> sorted(level.keys.begin(), level.keys.end());
    std::ranges::sort(sorted);
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
      reject(printable(*twice), "the key is given twice in one object");
    Json::object_t object;
    object.reserve(level.keys.size());
    for (size_t i = 0; i < level.keys.size(); ++i)
      object.emplace_back(std::move(level.keys[i]), std::move(level.values[i]));
    return add(std::move(object));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at..."
    throw ApiError(400,
                   "the body is not valid JSON: " + printable(message.substr(message.find(' ') + 1), 240));
  }

  Json result() { return std::move(levels_.front().values.front()); }

 private:
  struct Level {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    if (++values_ > kMaxJsonValues)
      throw ApiError(400, fmt::format("the body holds more than {} JSON values", kMaxJsonValues));
    levels_.back().values.push_back(std::move(value));
    return true;
  }

  bool open() {
    if (levels_.size() > kMaxJsonDepth)
      throw ApiError(400, fmt::format("the body's JSON is nested more than {} deep", kMaxJsonDepth));
    levels_.emplace_back();
    return true;
  }

  Level close() {
    Level level = std::move(levels_.back());
    levels_.pop_back();
    return level;
  }

  std::vector<Level> levels_ = std::vector<Level>(1);
  size_t values_ = 0;
};

}  // namespace

Json parse_json(std::string_view text) {
  Builder builder;
  Json::sax_parse(text.begin(), text.end(), &builder);
  return builder.result();
}

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace ruddle::server
