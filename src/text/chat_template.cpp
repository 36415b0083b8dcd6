#include "text/chat_template.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "formats/metadata.h"
#include "text/jinja/operators.h"
#include "text/jinja/template.h"

namespace ruddle {
namespace {

using jinja::Value;
using Json = nlohmann::ordered_json;

constexpr std::string_view kTemplateKey = "tokenizer.chat_template";
constexpr std::string_view kToolTemplateKey = "tokenizer.chat_template.tool_use";

// Templates build control tokens from these, as in '<|' + role + '|>', so they don't count as a user's text.
constexpr std::array<std::string_view, 9> kRoles = {"system", "developer", "user",    "assistant",  "model",
                                                    "tool",   "function",  "ipython", "observation"};

// Clients and templates disagree on the name of an assistant's reasoning, so transformers supplies several.
void alias_reasoning(jinja::Dict& fields) {
  const auto find = [&](const char* name) { return jinja::find_entry(fields, Value::string(name)); };
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const Value* found = find(name);
    if (found == nullptr || found->is_none()) continue;
    const Value reasoning = *found;
    if (find("thinking") == nullptr) fields.emplace(fields.begin(), Value::string("thinking"), reasoning);
    return jinja::assign(fields, Value::string("reasoning_content"), reasoning);
  }
}

enum class NullFields { kDropped, kKept };

Value convert_message(const Json& message, NullFields nulls) {
  if (!message.is_object())
    fail("a message is a JSON {}; give an object with a role and content", message.type_name());
  jinja::Dict fields = jinja::from_json(message).as_dict();
  if (nulls == NullFields::kDropped)
    std::erase_if(fields, [](const auto& field) { return field.second.is_none(); });
  for (auto& [key, value] : fields) {
    if (key.as_string() != "role" || !value.is_string()) continue;
    if (std::find(kRoles.begin(), kRoles.end(), value.as_string()) != kRoles.end())
      value = Value::string(value.as_string());
  }
  alias_reasoning(fields);
  return Value::dict(std::move(fields));
}

Value convert_messages(const Json& messages, NullFields nulls) {
  if (!messages.is_array()) fail("the messages are a JSON {}; give an array", messages.type_name());
  jinja::List converted;
  for (const Json& message : messages) converted.push_back(convert_message(message, nulls));
  return Value::list(std::move(converted));
}

// transformers drops null fields, which many templates would print as "None". Others, such as DeepSeek's,
// recognize a tool call by its null content and fail without it.
MarkedText render_messages(const jinja::Template& chat, const Json& messages, jinja::Variables variables) {
  variables["messages"] = convert_messages(messages, NullFields::kDropped);
  try {
    return chat.render(variables);
  } catch (const Error&) {
    const Value with_nulls = convert_messages(messages, NullFields::kKept);
    if (jinja::equal(with_nulls, variables["messages"])) throw;
    variables["messages"] = with_nulls;
    return chat.render(variables);
  }
}

jinja::Variables token_variables(const Vocabulary& vocabulary) {
  jinja::Variables variables;
  for (const auto& [name, token] :
       {std::pair("bos_token", vocabulary.bos), std::pair("eos_token", vocabulary.eos),
        std::pair("unk_token", vocabulary.unknown), std::pair("pad_token", vocabulary.padding)}) {
    if (token) variables[name] = Value::string(vocabulary.tokens[*token]);
  }
  return variables;
}

bool is_given(const Json* json) { return json != nullptr && !json->is_null(); }

// The token that ends a turn, from the text that a template puts after an answer. Only special tokens and
// white space may come before it.
std::optional<TokenId> find_closing_token(const Tokenizer& tokenizer, std::string_view text) {
  std::optional<TokenId> user_defined;
  for (const TokenId token : tokenizer.encode(text, {.add_bos = false})) {
    const TokenKind kind = tokenizer.vocabulary().kinds[token];
    if (kind == TokenKind::kControl) return token;
    if (tokenizer.bytes(token).find_first_not_of(" \t\r\n") == std::string::npos) continue;
    if (kind != TokenKind::kUserDefined) break;
    if (!user_defined) user_defined = token;
  }
  return user_defined;
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source, std::string name, const Tokenizer& tokenizer)
    : tokenizer_(&tokenizer), source_(source), end_tokens_(tokenizer.vocabulary().end_tokens) {
  if (source.find("{{") == std::string_view::npos && source.find("{%") == std::string_view::npos) {
    fail("{} is not a Jinja template, as it has no tags; pass one with --chat-template-file", name);
  }
  template_ = std::make_shared<const jinja::Template>(source, std::move(name));
  add_end_of_turn_token();
}

bool ChatTemplate::is_in(const Metadata& metadata) {
  return !metadata.string(kTemplateKey).value_or("").empty();
}

ChatTemplate ChatTemplate::from_model(const Metadata& metadata, const Tokenizer& tokenizer) {
  if (!is_in(metadata)) {
    fail("the model has no chat template; use --raw to continue plain text, or --chat-template-file FILE");
  }
  ChatTemplate result(*metadata.string(kTemplateKey), std::string(kTemplateKey), tokenizer);
  if (const std::optional<std::string> source = metadata.string(kToolTemplateKey)) {
    result.tool_template_ = std::make_shared<const jinja::Template>(*source, std::string(kToolTemplateKey));
  }
  return result;
}

MarkedText ChatTemplate::render(const Json& messages, const ChatOptions& options) const {
  jinja::Variables variables = token_variables(tokenizer_->vocabulary());
  variables["documents"] = {};
  if (is_given(options.variables)) {
    if (!options.variables->is_object())
      fail("the template variables are a JSON {}; give an object", options.variables->type_name());
    for (const auto& entry : options.variables->items())
      variables[entry.key()] = jinja::from_json(entry.value());
  }
  if (is_given(options.tools) && !options.tools->is_array())
    fail("the tools are a JSON {}; give an array", options.tools->type_name());
  // Many templates would announce an empty list of tools.
  const bool has_tools = is_given(options.tools) && !options.tools->empty();
  const Value no_tools = options.keep_empty_tools ? Value::list({}) : Value();
  variables["tools"] = has_tools ? jinja::from_json(*options.tools) : no_tools;
  variables["add_generation_prompt"] = Value::boolean(options.add_generation_prompt);
  return render_messages(has_tools && tool_template_ ? *tool_template_ : *template_, messages,
                         std::move(variables));
}

std::vector<TokenId> ChatTemplate::encode(const Json& messages, const ChatOptions& options) const {
  return tokenizer_->encode(render(messages, options));
}

// Renders a made-up answer to see what follows it. A template that closes a turn only by opening the next
// shows that with one more message.
void ChatTemplate::add_end_of_turn_token() {
  constexpr std::string_view kAnswer = "MadeUpAnswer";
  const Json question = {{"role", "user"}, {"content", "Hello"}};
  const Json answer = {{"role", "assistant"}, {"content", kAnswer}};
  for (const Json& messages : {Json::array({question, answer}), Json::array({question, answer, question})}) {
    std::string text;
    try {
      text = render(messages, {.add_generation_prompt = false}).str();
    } catch (const Error& error) {
      // It may need tools or a system message. A real conversation reports any fault that remains.
      log_debug("cannot find the template's end of turn: {}", error.what());
    }
    const size_t at = text.rfind(kAnswer);
    if (at == std::string::npos) continue;
    if (const std::optional<TokenId> token =
            find_closing_token(*tokenizer_, text.substr(at + kAnswer.size()))) {
      if (std::ranges::count(end_tokens_, *token) == 0 &&
          !ends_only_a_message(tokenizer_->vocabulary(), *token))
        end_tokens_.push_back(*token);
      return;
    }
  }
}

}  // namespace ruddle
