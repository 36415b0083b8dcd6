#include "server/responses_tools.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/log.h"
#include "base/printable.h"
#include "server/chat_parts.h"
#include "server/content_blocks.h"

namespace ruddle::server {
namespace {

using Kind = ClientTool::Kind;

// "functions" is where tools are that have no namespace.
std::string function_name(const std::string& space, const std::string& name) {
  if (space.empty() || space == "functions") return name;
  return space + (space.ends_with("__") ? "" : "__") + name;
}

// A Lark grammar is only shown to the model. A regular expression is enforced.
Tool custom_tool(std::string name, std::string description, const Field& format) {
  Json input = {{"type", "string"}, {"description", "The tool's whole input, as plain text"}};
  bool is_strict = false;
  if (format["type"].choice({"text", "grammar"}, "text") == "grammar") {
    const std::string& definition = format["definition"].string();
    is_strict = format["syntax"].choice({"lark", "regex"}) == "regex";
    if (is_strict) {
      input["pattern"] = fmt::format("^(?:{})$", definition);
    } else {
      append_paragraph(description, "The input must follow this Lark grammar:\n" + definition);
    }
  }
  const Json schema = {
      {"type", "object"}, {"properties", {{"input", input}}}, {"required", Json::array({"input"})}};
  return {std::move(name), std::move(description), schema, is_strict};
}

class ToolReader {
 public:
  explicit ToolReader(ChatRequest& request) : request_(request) {}

  // Returns whether it is offered.
  bool read(const Field& tool, bool may_repeat) {
    tool.json();
    const std::string& type = tool["type"].string();
    if (type == "function" || type == "custom") {
      add(tool, {type == "custom" ? Kind::kCustom : Kind::kFunction, tool["name"].string()}, "", may_repeat);
    } else if (type == kToolSearch && tool["execution"].string("") == "client") {
      add(tool, {Kind::kSearch, type}, "", may_repeat);
    } else if (type == "namespace") {
      read_namespace(tool, may_repeat);
    } else {
      // Codex always lists web_search, and works without it.
      log_info("{}: skipping {}, a tool that only OpenAI's service has", tool.path(), printable(type, 64));
      return false;
    }
    return true;
  }

  std::map<std::string, ClientTool> by_function() && { return std::move(by_function_); }

 private:
  // Its description may be long, so only the first tool has it.
  void read_namespace(const Field& group, bool may_repeat) {
    const std::string& space = group["name"].string();
    std::string note = group["description"].string("");
    if (!note.empty()) note.insert(0, fmt::format("About all tools of {}: ", space));
    for (const Field& tool : tools_in(group["tools"])) {
      const Kind kind =
          tool["type"].choice({"function", "custom"}) == "custom" ? Kind::kCustom : Kind::kFunction;
      add(tool, {kind, tool["name"].string(), space}, std::exchange(note, {}), may_repeat);
    }
  }

  void add(const Field& tool, ClientTool known, std::string_view note, bool may_repeat) {
    const std::string name = function_name(known.space, known.name);
    if (may_repeat && by_function_.contains(name)) return;
    std::string description = tool["description"].string("");
    append_paragraph(description, note);
    const bool is_custom = known.kind == Kind::kCustom;
    const Field schema = tool[is_custom ? "format" : "parameters"];
    add_tool(is_custom ? custom_tool(name, description, schema)
                       : Tool(name, description, read_parameters(schema), tool["strict"].boolean(false)),
             tool["name"], schema, request_);
    by_function_[name] = std::move(known);
  }

  ChatRequest& request_;
  std::map<std::string, ClientTool> by_function_;
};

void allow(const Field& tool, ChatRequest& request) {
  tool["type"].choice({"function", "custom"});
  allow_tool(function_name_of(tool), tool["name"], request);
}

void read_tool_choice(const Field& choice, ChatRequest& request) {
  std::string mode = "required";
  if (!choice.is_object()) {
    mode = choice.choice({"none", "auto", "required"}, "auto");
  } else if (choice["type"].string("") == "allowed_tools") {
    mode = choice["mode"].choice({"auto", "required"});
    request.allowed_tools.emplace();
    for (const Field& tool : tools_in(choice["tools"])) allow(tool, request);
  } else {
    allow(choice, request);
    request.parallel_calls = false;
  }
  set_tool_choice(mode, choice, request);
}

}  // namespace

OfferedTools read_response_tools(const Field& body, const std::vector<Field>& added, ChatRequest& request) {
  OfferedTools offered;
  ToolReader reader(request);
  for (const Field& tool : tools_in(body["tools"])) {
    if (reader.read(tool, false)) offered.listed.push_back(tool);
  }
  for (const Field& tool : added) reader.read(tool, true);
  offered.by_function = std::move(reader).by_function();
  request.parallel_calls = body["parallel_tool_calls"].boolean(true);
  read_tool_choice(body["tool_choice"], request);
  return offered;
}

std::string function_name_of(const Field& call) {
  return function_name(call["namespace"].string(""), call["name"].string());
}

std::string arguments_for_input(std::string_view input) { return R"({"input": )" + json_text(input) + "}"; }

// Anything but one string goes to the tool as the model wrote it, for the tool to say what is wrong.
std::string input_in_arguments(const std::string& arguments) {
  const Json object = arguments_as_object(arguments);
  const bool is_one_string = object.size() == 1 && object.front().is_string();
  return is_one_string ? object.front().get<std::string>() : arguments;
}

}  // namespace ruddle::server
