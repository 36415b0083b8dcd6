// Answers messages on standard output: one, each line of the input, or a chat on a terminal.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "base/terminal.h"
#include "cli/conversation.h"
#include "engine/engine.h"

namespace ruddle::cli {

class ChatLoop {
 public:
  ChatLoop(Engine& engine, Conversation& conversation, Request request)
      : engine_(engine), conversation_(conversation), request_(std::move(request)) {}

  void answer(const std::string& message) { show(submit(message)); }
  void answer_each_line(LineReader& reader);
  void converse(LineReader& reader, const std::optional<std::string>& first_message);

 private:
  Reply submit(const std::string& message);
  void show(Reply reply);
  LineReader::Status read_message(LineReader& reader, std::string& message);

  Engine& engine_;
  Conversation& conversation_;
  Request request_;
  std::optional<InterruptWatch> interrupts_;  // Only a chat on a terminal outlives Ctrl-C.
};

}  // namespace ruddle::cli
