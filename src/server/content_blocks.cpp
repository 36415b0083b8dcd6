#include "server/content_blocks.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/printable.h"

namespace ruddle::server {
namespace {

using Kind = ReplyPart::Kind;

constexpr std::string_view kSealVersion = "ruddle.1:";

}  // namespace

void append_paragraph(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += "\n\n";
  text += more;
}

ChatMessage& turn_of(ChatMessage::Role role, ChatMessages& messages) {
  if (messages.empty() || messages.back().role != role) messages.push_back({role});
  return messages.back();
}

std::string refuse_media(const Field& type, bool in_result) {
  const std::string name = printable(type.string(), 64);
  if (!in_result) type.reject(fmt::format("only text is supported; remove this {}", name));
  log_warning("{}: only text is supported, so the model gets an error in place of this {}", type.path(),
              name);
  return fmt::format("Error: the tool's {} can't be shown, because you can read only text.", name);
}

std::string seal_reasoning(std::string_view reasoning) {
  return fmt::format("{}{}", kSealVersion, reasoning);
}

std::string unseal_reasoning(std::string_view sealed) {
  return std::string(sealed.starts_with(kSealVersion) ? sealed.substr(kSealVersion.size()) : "");
}

Json arguments_as_object(const std::string& arguments) {
  if (arguments.empty()) return Json::object();
  try {
    if (Json object = parse_json(arguments); object.is_object()) return object;
  } catch (const ApiError& error) {
    log_debug("in a call's arguments: {}", error.what());
  }
  return {{"INVALID_JSON", arguments}};
}

GenerationRequest read_single_generation(const Field& body, const ServedModel& model) {
  GenerationRequest request = read_generation_fields(body, model, model.chat_template->end_tokens());
  if (request.choices != 1)
    body.any_of({"n", "n_cmpl"}).reject("this API has one choice; send more requests");
  return request;
}

void BlockWriter::write(ChatGeneration& chat) {
  ChatEvent::Finish ending = ChatEvent::Finish::kStop;
  Outcome outcome;
  try {
    chat.run([&](int, const ChatEvent& event) {
      for (const ReplyPart& part : event.parts) add(part);
      if (event.finish) ending = *event.finish;
      if (event.source.outcome) outcome = *event.source.outcome;
    });
  } catch (const std::exception& failure) {
    if (!exchange_.is_streaming()) throw;
    const auto* const known = dynamic_cast<const ApiError*>(&failure);
    const ApiError error = known ? *known : ApiError(500, failure.what());
    log_warning("{}: {} {}", printable(exchange_.head().path), error.status(), printable(error.what(), 400));
    return report_failure(error);
  }
  if (block_) close(*block_, ending == ChatEvent::Finish::kLength);
  finish(ending, outcome);
}

void BlockWriter::add(const ReplyPart& part) {
  const bool starts_call = part.kind == Kind::kCall;
  const Kind kind = part.kind == Kind::kArguments ? Kind::kCall : part.kind;
  if (!block_ || block_->kind != kind || starts_call) {
    RUDDLE_INVARIANT(part.kind != Kind::kArguments);
    if (block_) close(*block_, false);
    block_ = Block{.kind = kind, .tool = starts_call ? part.text : ""};
    open(*block_);
  }
  if (starts_call) return;
  block_->text += part.text;
  extend(*block_, part.text);
}

}  // namespace ruddle::server
