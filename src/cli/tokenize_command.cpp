#include <fmt/format.h>

#include <iostream>
#include <iterator>

#include "base/file.h"
#include "cli/commands.h"
#include "formats/gguf.h"
#include "store/resolve.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace ruddle::cli {
namespace {

// On one line, with the bytes of a split character in hex.
std::string quote_bytes(std::string_view bytes) {
  std::string text = "'";
  for (size_t offset = 0; offset < bytes.size();) {
    const Utf8Char next = read_utf8(bytes, offset);
    const std::string_view character = bytes.substr(offset, next.size);
    if (next.code == '\n' || next.code == '\\') {
      text += next.code == '\n' ? "\\n" : "\\\\";
    } else if (!next.valid || next.code < ' ' || (next.code >= 0x7F && next.code < 0xA0)) {
      for (const uint8_t byte : character) text += fmt::format("\\x{:02x}", byte);
    } else {
      text += character;
    }
    offset += next.size;
  }
  return text + "'";
}

std::string read_standard_input() { return {std::istreambuf_iterator<char>(std::cin), {}}; }

}  // namespace

void tokenize_command(CommandLine& line) {
  std::string model;
  std::optional<std::string> prompt;
  std::optional<std::string> file;
  GgufOptions options;
  bool from_stdin = false;
  bool ids_only = false;
  bool no_bos = false;
  bool no_parse_special = false;
  bool show_count = false;
  line.add_model(model);
  line.add("-p,--prompt", prompt, "The text");
  line.add("-f,--file", file, "A file with the text, read byte for byte");
  line.add("--stdin", from_stdin, "Read the text from standard input");
  line.add("--ids", ids_only, "Print only the ids, as [1, 2, 3]");
  line.add("--no-bos", no_bos, "Don't start with BOS, even if the model wants it");
  line.add("--no-parse-special", no_parse_special, "Treat the spellings of control tokens as text");
  line.add("--show-count", show_count, "End with the number of tokens");
  line.add_repeated("--override-kv", options.overrides, "Replace a metadata value: KEY=TYPE:VALUE");
  line.parse();
  if (prompt.has_value() + file.has_value() + from_stdin != 1)
    fail_usage("give the text with exactly one of -p, -f and --stdin");

  const std::string text = prompt ? *prompt : file ? read_file(*file) : read_standard_input();
  const Tokenizer tokenizer(read_vocabulary(Gguf(resolve_model(model), options).metadata()));
  const std::vector<TokenId> tokens =
      tokenizer.encode(text, {.add_bos = !no_bos, .parse_control = !no_parse_special});
  if (ids_only) {
    fmt::print("[{}]\n", fmt::join(tokens, ", "));
  } else {
    for (const TokenId token : tokens)
      fmt::print("{:6} -> {}\n", token, quote_bytes(tokenizer.bytes(token, true)));
  }
  if (show_count) fmt::print("Total number of tokens: {}\n", tokens.size());
}

}  // namespace ruddle::cli
