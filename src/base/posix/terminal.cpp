#include "base/terminal.h"

#include <histedit.h>
#include <langinfo.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <string_view>

#include "base/log.h"
#include "base/shared_library.h"

namespace ruddle {
namespace {

constexpr int kHistoryLines = 1000;

std::atomic<bool> interrupted = false;
struct sigaction action_before_watch;

// libedit decodes by the locale, and would drop all but ASCII in a container that sets none.
void use_utf8_locale() {
  if (!std::setlocale(LC_CTYPE, "") || std::string_view(nl_langinfo(CODESET)) != "UTF-8") {
    std::setlocale(LC_CTYPE, "C.UTF-8");
  }
}

struct Libedit {
  SharedLibrary library;

  RUDDLE_IMPORT(library, , el_init);
  RUDDLE_IMPORT(library, , el_end);
  RUDDLE_IMPORT(library, , el_get);
  RUDDLE_IMPORT(library, , el_set);
  RUDDLE_IMPORT(library, , el_gets);
  RUDDLE_IMPORT(library, , history);
  RUDDLE_IMPORT(library, , history_init);
  RUDDLE_IMPORT(library, , history_end);
};

// Opened at run time, as Debian and Fedora number it differently, and some containers lack it.
const std::optional<Libedit>& libedit() {
  static const auto kLibedit = []() -> std::optional<Libedit> {
    for (const char* name : {"libedit.so.2", "libedit.so.0"}) {
      try {
        return Libedit{SharedLibrary(name)};
      } catch (const Error& error) {
        log_debug("{}", error.what());
      }
    }
    log_warning("the chat has no line editing or history; install libedit for those");
    return std::nullopt;
  }();
  return kLibedit;
}

}  // namespace

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

void prepare_standard_streams() {}

InterruptWatch::InterruptWatch() {
  interrupted = false;
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &action_before_watch);
}

InterruptWatch::~InterruptWatch() { sigaction(SIGINT, &action_before_watch, nullptr); }

bool InterruptWatch::take() { return interrupted.exchange(false); }

class LineReader::Editor {
 public:
  Editor() {
    use_utf8_locale();
    line_ = libedit()->el_init("ruddle", stdin, screen_, stderr);
    if (!line_) fail("can't set up line editing on this terminal; give the prompt with -p");
    history_ = libedit()->history_init();
    HistEvent event;
    libedit()->history(history_, &event, H_SETSIZE, kHistoryLines);
    libedit()->el_set(line_, EL_HIST, libedit()->history, history_);
    libedit()->el_set(line_, EL_EDITOR, "emacs");
    libedit()->el_set(line_, EL_SIGNAL, 1);  // Restores the terminal on a signal, and follows its size.
    libedit()->el_set(line_, EL_CLIENTDATA, this);
    libedit()->el_set(line_, EL_PROMPT, prompt_of);
    libedit()->el_set(line_, EL_BIND, "\t", "ed-insert", nullptr);
    libedit()->el_set(line_, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    libedit()->el_set(line_, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  }
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  ~Editor() {
    libedit()->el_end(line_);
    libedit()->history_end(history_);
  }

  Status read(const std::string& prompt, std::string& line) {
    prompt_ = prompt;
    int count = 0;
    const char* const text = libedit()->el_gets(line_, &count);
    if (!text) {
      std::fputc('\n', screen_);
      return interrupted.exchange(false) ? Status::kInterrupted : Status::kEnd;
    }
    line = text;
    if (line.ends_with('\n')) line.pop_back();
    HistEvent event;
    if (!line.empty()) libedit()->history(history_, &event, H_ENTER, line.c_str());
    return Status::kLine;
  }

 private:
  static char* prompt_of(EditLine* line) {
    void* editor = nullptr;
    libedit()->el_get(line, EL_CLIENTDATA, &editor);
    return static_cast<Editor*>(editor)->prompt_.data();
  }

  // Redirected output is for the answers alone.
  std::FILE* screen_ = isatty(STDOUT_FILENO) ? stdout : stderr;
  EditLine* line_ = nullptr;
  History* history_ = nullptr;
  std::string prompt_;
};

LineReader::LineReader()
    : editor_(isatty(STDIN_FILENO) && libedit() ? std::make_unique<Editor>() : nullptr) {}

LineReader::~LineReader() = default;

LineReader::Status LineReader::read(const std::string& prompt, std::string& line) {
  return editor_ ? editor_->read(prompt, line) : read_plainly(line);
}

bool LineReader::is_in_paste() const {
  pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  return editor_ && poll(&input, 1, 0) > 0 && input.revents == POLLIN;
}

}  // namespace ruddle
