#include "cli/conversation.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace ruddle::cli {

Conversation::Conversation(const Tokenizer& tokenizer, std::optional<ChatTemplate> chat_template,
                           std::optional<std::string> system_prompt, ChatMessages opening_messages)
    : tokenizer_(tokenizer),
      template_(std::move(chat_template)),
      system_prompt_(std::move(system_prompt)),
      opening_messages_(std::move(opening_messages)) {}

std::vector<TokenId> Conversation::prompt_for(const std::string& message) const {
  if (!template_) return tokenizer_.encode(message);

  nlohmann::ordered_json messages;
  const auto add = [&](const char* role, const std::string& content) {
    messages.push_back({{"role", role}, {"content", content}});
  };
  if (system_prompt_) add("system", *system_prompt_);
  for (const ChatMessage& opening : opening_messages_) {
    const char* speaker = opening.role == ChatMessage::Role::kUser ? "user" : "assistant";
    add(opening.role == ChatMessage::Role::kSystem ? "system" : speaker, opening.content);
  }
  for (const Turn& turn : turns_) {
    add("user", turn.message);
    add("assistant", turn.answer);
  }
  add("user", message);
  return template_->encode(messages);
}

const std::vector<TokenId>& Conversation::end_tokens() const {
  return template_ ? template_->end_tokens() : tokenizer_.vocabulary().end_tokens;
}

void Conversation::record(std::string message, std::string answer) {
  turns_.push_back({std::move(message), std::move(answer)});
}

}  // namespace ruddle::cli
