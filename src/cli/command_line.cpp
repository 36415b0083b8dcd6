#include "cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <charconv>

#include "base/log.h"
#include "base/strings.h"

namespace ruddle::cli {
namespace {

template <class T>
void parse_number(std::string_view text, T& value, std::string_view expected) {
  const std::string_view digits = text.starts_with('+') ? text.substr(1) : text;
  const char* const first = digits.data();
  const auto [end, error] = std::from_chars(first, first + digits.size(), value);
  if (error == std::errc::result_out_of_range) fail_usage("{} is out of range", text);
  if (error != std::errc() || end != first + digits.size()) fail_usage("'{}' is not {}", text, expected);
}

// -ngl, as opposed to -n and --n-gpu-layers.
bool is_long_with_one_dash(std::string_view name) {
  return name.size() > 2 && name[0] == '-' && name[1] != '-';
}

const std::string& main_name(const CommandLine::Flag& flag) {
  const auto found =
      std::ranges::find_if(flag.names, [](const auto& name) { return name.starts_with("--"); });
  return found == flag.names.end() ? flag.names.front() : *found;
}

void declare(CLI::App& app, const CommandLine::Flag& flag, std::vector<CommandLine::Setting>& given) {
  std::string names;
  std::string help = flag.help;
  for (const std::string& name : flag.names) {
    if (is_long_with_one_dash(name)) {
      help += fmt::format(" (also {})", name);
    } else {
      names += (names.empty() ? "" : ",") + name;
    }
  }
  const bool takes_several = names.ends_with("...");  // As in "NAME...". CLI11 shows the dots by itself.
  if (takes_several) names.erase(names.find('.'));
  const auto handle = [&flag, &given](const std::string& value) {
    flag.handler(value);
    given.push_back({main_name(flag), value});
  };
  const auto handle_all = [&flag, handle](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) handle(value);
    } catch (const Error& error) {
      fail_usage("{}: {}", main_name(flag), error.what());
    }
    return true;
  };
  CLI::Option* option = flag.takes_value ? app.add_option(names, handle_all, help)
                                         : app.add_flag_callback(names, [handle] { handle(""); }, help);
  if (flag.takes_value && names.starts_with('-')) option->take_all()->type_name("VALUE");
  if (takes_several) option->expected(1, -1)->allow_extra_args();
  option->required(flag.is_required);
}

}  // namespace

void parse_value(std::string_view text, std::string& value) { value = text; }
void parse_value(std::string_view text, int& value) { parse_number(text, value, "a whole number"); }
void parse_value(std::string_view text, int64_t& value) { parse_number(text, value, "a whole number"); }
void parse_value(std::string_view text, float& value) { parse_number(text, value, "a number"); }

int IntWithin::operator()(std::string_view text) const {
  int value = 0;
  parse_value(text, value);
  if (value < least) fail_usage("{} is too small; the least is {}", value, least);
  if (value > most) fail_usage("{} is too large; the most is {}", value, most);
  return value;
}

std::vector<std::string> split_list(std::string_view text) { return split_at(",", text); }

CommandLine::CommandLine(std::string command, std::string summary, std::vector<std::string> arguments)
    : command_(std::move(command)), summary_(std::move(summary)), arguments_(std::move(arguments)) {}

CommandLine::Flag& CommandLine::add_handler(std::string_view names, Handler handler, std::string help) {
  flags_.push_back({.names = split_list(names), .help = std::move(help), .handler = std::move(handler)});
  return flags_.back();
}

CommandLine::Flag& CommandLine::add(std::string_view names, bool& value, std::string help) {
  Flag& flag = add_handler(names, [&value](std::string_view) { value = true; }, std::move(help));
  flag.takes_value = false;
  return flag;
}

void CommandLine::add_model(std::string& model) {
  const auto set_once = [this, &model](std::string_view text) {
    if (models_) {
      models_->emplace_back(text);
    } else if (!model.empty()) {
      fail_usage("both '{}' and '{}' were given as the model; name one", model, text);
    }
    if (model.empty()) model = text;
  };
  add_handler("MODEL", set_once,
              "A GGUF file, a folder of its shards, a Hugging Face folder, hf:owner/repo or ollama:name");
  add_handler("-m,--model", set_once, "The same as MODEL");
  add_handler(
      "-hf,--hf-repo", [set_once](std::string_view text) { set_once(fmt::format("hf:{}", text)); },
      "owner/repo[:QUANT], the same as hf:owner/repo[:QUANT]");
  model_ = &model;
}

const CommandLine::Flag* CommandLine::find(std::string_view name) const {
  const auto found = std::ranges::find_if(
      flags_, [&](const Flag& candidate) { return std::ranges::count(candidate.names, name) > 0; });
  return found == flags_.end() ? nullptr : &*found;
}

// Turns -ngl into --n-gpu-layers, but never a value that happens to read "-ngl".
std::vector<std::string> CommandLine::respelled_arguments() const {
  std::vector<std::string> arguments = arguments_;
  for (size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    std::string& argument = arguments[i];
    if (!argument.starts_with('-')) continue;
    if (const Flag* const flag = find(argument)) {
      argument = main_name(*flag);
      const bool has_value = i + 1 < arguments.size() && !arguments[i + 1].starts_with('-');
      if (!has_value && !flag->implied_value.empty()) {
        argument += "=" + flag->implied_value;
      } else if (flag->takes_value) {
        ++i;
      }
    } else if (is_long_with_one_dash(argument) && std::isalpha(static_cast<unsigned char>(argument[2]))) {
      // CLI11 would read an unknown -fit as -f it.
      fail_usage("unknown flag {}; see `ruddle {} --help`", argument, command_);
    }
  }
  return arguments;
}

void CommandLine::parse() {
  add_handler(
      "-v,--verbose", [](std::string_view) { set_log_level(LogLevel::kDebug); }, "Log more")
      .takes_value = false;
  CLI::App app(summary_, "ruddle " + command_);
  app.allow_windows_style_options(false);  // A path may start with a slash.
  app.get_formatter()->column_width(36);
  for (const Flag& flag : flags_) declare(app, flag, given_);

  std::vector<std::string> arguments = respelled_arguments();
  std::ranges::reverse(arguments);  // CLI11 takes them from the back.
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    throw HelpShown{};
  } catch (const CLI::ParseError& error) {
    fail_usage("{}; see `ruddle {} --help`", error.what(), command_);
  }
  if (model_ && model_->empty() && !models_)
    fail_usage("no model was given; try `ruddle {} MODEL`", command_);
}

}  // namespace ruddle::cli
