#include "base/terminal.h"

#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "base/windows/win32.h"

namespace ruddle {
namespace {

std::atomic<bool> interrupted = false;
UINT code_page_before = 0;

HANDLE handle_of(std::FILE* stream) { return reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream))); }

// The console outlives the program.
void restore_code_page() {
  if (code_page_before != 0) SetConsoleOutputCP(code_page_before);
}

BOOL WINAPI note_interrupt(DWORD event) {
  if (event == CTRL_C_EVENT) interrupted = true;
  return event == CTRL_C_EVENT;
}

}  // namespace

// _isatty would take NUL for one.
bool is_terminal(std::FILE* stream) {
  DWORD mode = 0;
  return GetConsoleMode(handle_of(stream), &mode) != 0;
}

void prepare_standard_streams() {
  for (std::FILE* stream : {stdin, stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
  for (std::FILE* stream : {stdout, stderr}) {
    if (DWORD mode = 0; GetConsoleMode(handle_of(stream), &mode))
      SetConsoleMode(handle_of(stream), mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }
  if (code_page_before != 0) return;
  code_page_before = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  std::atexit(restore_code_page);
}

InterruptWatch::InterruptWatch() {
  interrupted = false;
  SetConsoleCtrlHandler(note_interrupt, TRUE);
}

InterruptWatch::~InterruptWatch() { SetConsoleCtrlHandler(note_interrupt, FALSE); }

bool InterruptWatch::take() { return interrupted.exchange(false); }

// The console has editing and history of its own.
class LineReader::Editor {
 public:
  Status read(const std::string& prompt, std::string& line) const {
    show(prompt);
    std::wstring text;
    while (!text.ends_with(L'\n')) {
      std::array<wchar_t, 4096> piece{};
      DWORD count = 0;
      if (!ReadConsoleW(handle_of(stdin), piece.data(), piece.size(), &count, nullptr) || count == 0) {
        show("\n");
        // Ctrl-C's handler runs on another thread, a moment later.
        for (int waited = 0; waited < 20 && !interrupted; ++waited) Sleep(10);
        return interrupted.exchange(false) ? Status::kInterrupted : Status::kEnd;
      }
      text.append(piece.data(), count);
    }
    constexpr wchar_t kCtrlD = 4, kCtrlZ = 26;
    if (text.front() == kCtrlD || text.front() == kCtrlZ) return Status::kEnd;
    line = to_utf8(text.erase(text.find_last_not_of(L"\r\n") + 1));
    return Status::kLine;
  }

 private:
  void show(const std::string& text) const {
    std::fputs(text.c_str(), screen_);
    std::fflush(screen_);
  }

  // Redirected output is for the answers alone.
  std::FILE* screen_ = is_terminal(stdout) ? stdout : stderr;
};

LineReader::LineReader() : editor_(is_terminal(stdin) ? std::make_unique<Editor>() : nullptr) {}

LineReader::~LineReader() = default;

LineReader::Status LineReader::read(const std::string& prompt, std::string& line) {
  return editor_ ? editor_->read(prompt, line) : read_plainly(line);
}

bool LineReader::is_in_paste() const {
  std::array<INPUT_RECORD, 16> events{};
  DWORD count = 0;
  return editor_ && PeekConsoleInputW(handle_of(stdin), events.data(), events.size(), &count) &&
         std::any_of(events.begin(), events.begin() + count, [](const INPUT_RECORD& event) {
           return event.EventType == KEY_EVENT && event.Event.KeyEvent.bKeyDown &&
                  event.Event.KeyEvent.uChar.UnicodeChar != 0;
         });
}

}  // namespace ruddle
