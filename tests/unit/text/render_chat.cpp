// render_chat MODEL.gguf reads a JSON list of {template, messages, tools, variables, add_generation_prompt}
// from standard input, and prints a list of {text, ids, end_tokens} or {error}.
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/gguf.h"
#include "text/chat_template.h"

namespace ruddle {
namespace {

using Json = nlohmann::ordered_json;

Json answer(const Json& request, const Tokenizer& tokenizer) {
  const Json tools = request.value("tools", Json());
  const Json variables = request.value("variables", Json());
  const ChatOptions options{request.value("add_generation_prompt", true), &tools, &variables};
  try {
    const ChatTemplate chat(request.at("template").get<std::string>(), "template", tokenizer);
    return {{"text", chat.render(request.at("messages"), options).str()},
            {"ids", chat.encode(request.at("messages"), options)},
            {"end_tokens", chat.end_tokens()}};
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

void answer_all(const char* model) {
  const Tokenizer tokenizer(read_vocabulary(Gguf(model).metadata()));
  Json answers = Json::array();
  for (const Json& request : Json::parse(std::cin)) answers.push_back(answer(request, tokenizer));
  std::cout << answers;
}

}  // namespace
}  // namespace ruddle

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  try {
    ruddle::answer_all(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
