#include "cli/preset_file.h"

#include <algorithm>
#include <sstream>

#include "base/ascii.h"
#include "base/file.h"
#include "base/strings.h"
#include "cli/serving_flags.h"

namespace ruddle::cli {
namespace {

constexpr std::string_view kCommonSection = "*";
constexpr std::string_view kSpace = " \t\r";

struct Assignment {
  int line = 0;
  std::string section;
  std::string key;  // Empty for the section's heading.
  std::string value;
};

// A ; or # starts a comment after white space, and outside double quotes.
std::string_view without_comment(std::string_view line) {
  bool is_quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (is_quoted && line[i] == '\\') {
      ++i;
    } else if (line[i] == '"') {
      is_quoted = !is_quoted;
    } else if (!is_quoted && (line[i] == ';' || line[i] == '#') &&
               (i == 0 || kSpace.find(line[i - 1]) != std::string_view::npos)) {
      return line.substr(0, i);
    }
  }
  return line;
}

std::vector<Assignment> read_assignments(const std::string& path) {
  std::vector<Assignment> all;
  std::istringstream lines(read_text_file(path));
  std::string section(kCommonSection);
  int number = 1;
  for (std::string whole; std::getline(lines, whole); ++number) {
    const std::string_view line = trimmed(without_comment(whole));
    if (line.empty()) continue;
    if (line.starts_with('[') && line.ends_with(']')) {
      section = trimmed(line.substr(1, line.size() - 2));
      if (section.empty()) fail_usage("{}, line {}: the section has no name", path, number);
      all.push_back({number, section});
      continue;
    }
    const size_t equals = line.find('=');
    if (equals == 0 || equals == std::string::npos)
      fail_usage("{}, line {}: '{}' is neither [NAME] nor KEY = VALUE", path, number, printable(line));
    std::string_view value = trimmed(line.substr(equals + 1));
    if (value.size() > 1 && value.starts_with('"') && value.ends_with('"'))
      value = value.substr(1, value.size() - 2);
    all.push_back({number, section, std::string(trimmed(line.substr(0, equals))), std::string(value)});
  }
  return all;
}

// "ctx-size" for that, for "--ctx-size" and for "LLAMA_ARG_CTX_SIZE".
std::string bare_key(std::string key) {
  constexpr std::string_view kVariablePrefix = "LLAMA_ARG_";
  if (!key.starts_with(kVariablePrefix)) return key.erase(0, key.find_first_not_of('-'));
  std::ranges::replace(key.erase(0, kVariablePrefix.size()), '_', '-');
  return ascii_lowercase(key);
}

bool parse_switch(std::string_view text) {
  const std::string word = ascii_lowercase(text);
  if (word == "true" || word == "on" || word == "yes" || word == "1") return true;
  if (word == "false" || word == "off" || word == "no" || word == "0") return false;
  fail("'{}' is not true or false", printable(text));
}

void assign(ModelPreset& preset, const std::string& key, const std::string& value) {
  if (key == "version") {
    if (value != "1") fail("'{}' is unknown; this Ruddle reads version 1", printable(value));
    return;
  }
  if (key == "load-on-startup") {
    preset.loads_on_startup = parse_switch(value);
    return;
  }
  // The value is tried on flags of its own, so that a mistake shows now rather than in a request.
  ServingFlags trial;
  CommandLine line("serve", "", {});
  trial.add_to(line);
  const CommandLine::Flag* flag = line.find("--" + key);
  if (flag == nullptr) flag = line.find("-" + key);
  const bool is_negated = flag == nullptr;
  if (is_negated) flag = line.find("--no-" + key);
  if (flag == nullptr) fail("no flag for a model has this name; see `ruddle serve --help`");

  const std::string& name = flag->names.back();
  if (!flag->takes_value) {
    std::erase_if(preset.settings, [&](const CommandLine::Setting& setting) { return setting.name == name; });
    if (parse_switch(value) != is_negated) preset.settings.push_back({name, ""});
    return;
  }
  flag->handler(value);
  if (!trial.aliases.empty()) fail("the section's name is the model's; rename it, and add `model = MODEL`");
  if (trial.model.model.empty()) {
    preset.settings.push_back({name, value});
  } else if (preset.name == kCommonSection) {
    fail("a model needs a section of its own, such as [my-model]");
  } else {
    preset.source = trial.model.model;
  }
}

}  // namespace

PresetFile read_preset_file(const std::string& path) {
  std::vector<Assignment> assignments = read_assignments(path);
  std::ranges::sort(assignments, {},
                    [](const Assignment& one) { return std::pair(one.section != kCommonSection, one.line); });
  PresetFile file = {.common = {.name = std::string(kCommonSection)}};
  const auto preset_for = [&](const std::string& section) -> ModelPreset& {
    if (section == kCommonSection) return file.common;
    const auto found = std::ranges::find(file.models, section, &ModelPreset::name);
    if (found != file.models.end()) return *found;
    file.models.push_back(file.common);
    file.models.back().name = section;
    return file.models.back();
  };
  for (const Assignment& one : assignments) {
    ModelPreset& preset = preset_for(one.section);
    try {
      if (!one.key.empty()) assign(preset, bare_key(one.key), one.value);
    } catch (const Error& error) {
      fail_usage("{}, line {}: {}: {}", path, one.line, printable(one.key), error.what());
    }
  }
  return file;
}

}  // namespace ruddle::cli
