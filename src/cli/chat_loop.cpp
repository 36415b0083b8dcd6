#include "cli/chat_loop.h"

#include <chrono>
#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "base/platform.h"

namespace ruddle::cli {
namespace {

// A signal can't wake a waiting reader, so it looks for Ctrl-C this often while an answer is on its way.
constexpr std::chrono::milliseconds kInterruptCheck(50);

void print_now(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  if (std::fflush(stdout) != 0) fail("can't write to standard output; is the disk full?");
}

void log_speed(const Outcome& outcome) {
  const auto speed = [](int tokens, double seconds) {
    return tokens > 0 && seconds > 0 ? fmt::format(" at {:.1f} tokens/s", tokens / seconds) : "";
  };
  const int computed = outcome.prompt_tokens - outcome.cached_tokens;
  const std::string cached =
      outcome.cached_tokens > 0 ? fmt::format("{} cached + ", outcome.cached_tokens) : "";
  const std::string drafts =
      outcome.drafted_tokens > 0
          ? fmt::format(", {} of {} drafts accepted", outcome.accepted_tokens, outcome.drafted_tokens)
          : "";
  // The first token comes out of the prompt's last step.
  log_info("prompt: {}{} tokens{}; answer: {} tokens{}{}", cached, computed,
           speed(computed, outcome.prompt_seconds), outcome.generated_tokens,
           speed(outcome.generated_tokens - 1, outcome.generation_seconds), drafts);
}

}  // namespace

Reply ChatLoop::submit(const std::string& message) {
  conversation_.ask(message, request_);
  return engine_.submit(request_);
}

void ChatLoop::show(Reply reply) {
  std::optional<Outcome> outcome;
  while (!outcome) {
    if (interrupts_ && interrupts_->take()) reply.cancel();
    if (const std::optional<Event> event = reply.next(kInterruptCheck)) {
      print_now(conversation_.read(*event));
      outcome = event->outcome;
    }
  }
  print_now("\n");

  if (outcome->reason == Outcome::Reason::kCancelled) log_info("stopped");
  if (outcome->reason == Outcome::Reason::kLength && outcome->generated_tokens < request_.max_tokens) {
    log_warning("the answer was cut short, as the context of {} tokens is full; -c sets it",
                engine_.plan().context);
  }
  log_speed(*outcome);
}

void ChatLoop::answer_each_line(LineReader& reader) {
  for (std::string line; reader.read("", line) == LineReader::Status::kLine;) {
    if (!line.empty()) answer(line);
  }
}

// A message goes on after a backslash at the end of a line, and to the end of pasted text.
LineReader::Status ChatLoop::read_message(LineReader& reader, std::string& message) {
  message.clear();
  for (std::string line;; message += '\n') {
    const LineReader::Status status = reader.read(message.empty() ? "> " : ". ", line);
    if (status != LineReader::Status::kLine) return status;
    message += line;
    if (reader.is_in_paste()) continue;
    if (!message.ends_with('\\')) return status;
    message.pop_back();
  }
}

void ChatLoop::converse(LineReader& reader, const std::optional<std::string>& first_message) {
  interrupts_.emplace();
  if (first_message) answer(*first_message);
  log_info("Ctrl-C stops an answer, /clear starts afresh, and {}/exit leaves.",
           kOnWindows ? "" : "Ctrl-D or ");
  while (true) {
    interrupts_->take();  // One that came just as the last answer ended.
    std::string message;
    const LineReader::Status status = read_message(reader, message);
    if (status == LineReader::Status::kEnd) return;
    if (status == LineReader::Status::kInterrupted || message.empty()) continue;
    if (message == "/exit") return;
    if (message == "/clear") {
      conversation_.clear();
      continue;
    }
    // A message that is refused, as too long for instance, mustn't cost the user the chat.
    std::optional<Reply> reply;
    try {
      reply.emplace(submit(message));
    } catch (const Error& error) {
      log_warning("{} (/clear starts afresh)", error.what());
    }
    if (reply) show(*std::move(reply));
  }
}

}  // namespace ruddle::cli
