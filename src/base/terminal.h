// The user at the keyboard: typed lines and Ctrl-C.
#pragma once

#include <cstdio>
#include <memory>
#include <string>

namespace ruddle {

bool is_terminal(std::FILE* stream);

// Makes them carry bytes unchanged, and a console show UTF-8 and escape sequences.
void prepare_standard_streams();

// While one lives, Ctrl-C is noted rather than ending the process. There is at most one at a time.
class InterruptWatch {
 public:
  InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();

  // Whether Ctrl-C was pressed since the last call.
  bool take();
};

// Reads standard input: with editing and history from a terminal, and plainly from anything else.
class LineReader {
 public:
  enum class Status { kLine, kInterrupted, kEnd };

  LineReader();
  ~LineReader();

  bool is_interactive() const { return editor_ != nullptr; }
  // The line comes without its line break. Only a terminal shows the prompt or is interrupted.
  Status read(const std::string& prompt, std::string& line);
  // Whether a terminal has more input waiting, as it has in the middle of pasted text.
  bool is_in_paste() const;

 private:
  static Status read_plainly(std::string& line);

  class Editor;
  std::unique_ptr<Editor> editor_;
};

}  // namespace ruddle
