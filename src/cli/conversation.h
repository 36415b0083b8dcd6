#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/chat/chat.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace ruddle::cli {

// The turns so far, and the prompt that they make.
class Conversation {
 public:
  // Without a template, each message is a prompt by itself, and control tokens in it count as such.
  Conversation(const Tokenizer& tokenizer, std::optional<ChatTemplate> chat_template,
               std::optional<std::string> system_prompt, ChatMessages opening_messages);

  std::vector<TokenId> prompt_for(const std::string& message) const;
  const std::vector<TokenId>& end_tokens() const;

  void record(std::string message, std::string answer);
  void clear() { turns_.clear(); }

 private:
  struct Turn {
    std::string message;
    std::string answer;
  };

  const Tokenizer& tokenizer_;
  std::optional<ChatTemplate> template_;
  std::optional<std::string> system_prompt_;
  ChatMessages opening_messages_;  // They outlast clear().
  std::vector<Turn> turns_;
};

}  // namespace ruddle::cli
