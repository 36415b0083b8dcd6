#include "base/terminal.h"

#include <iostream>
#include <string_view>

namespace ruddle {

LineReader::Status LineReader::read_plainly(std::string& line) {
  if (!std::getline(std::cin, line)) return Status::kEnd;
  if (line.ends_with('\r')) line.pop_back();
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
  return Status::kLine;
}

}  // namespace ruddle
