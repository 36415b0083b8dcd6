#include "placement/rules/rule_reader.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <initializer_list>
#include <set>
#include <sstream>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/log.h"
#include "base/printable.h"
#include "base/strings.h"

namespace ruddle {
namespace {

// Notes where a document's content starts.
struct ContentFinder final : YAML::EventHandler {
  std::optional<YAML::Mark> start;

  void note(const YAML::Mark& mark) { start = start.value_or(mark); }
  void OnScalar(const YAML::Mark& mark, const std::string&, YAML::anchor_t, const std::string&) override {
    note(mark);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {
    note(mark);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {
    note(mark);
  }
  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnSequenceEnd() override {}
  void OnMapEnd() override {}
};

// YAML::Load drops all that follows the first document, and LoadAll never returns from a stray comma.
std::optional<YAML::Mark> start_of_second_document(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  ContentFinder first, second;
  parser.HandleNextDocument(first);
  parser.HandleNextDocument(second);
  return second.start;
}

// yaml-cpp refuses a leading tab even on a line that is blank or only a comment, where editors leave them.
std::string without_idle_tabs(std::string text) {
  for (size_t line = 0; line < text.size(); line = std::min(text.find('\n', line), text.size()) + 1) {
    const size_t content = std::min(text.find_first_not_of(" \t\r", line), text.size());
    if (content == text.size() || text[content] == '\n' || text[content] == '#')
      std::replace(text.begin() + line, text.begin() + content, '\t', ' ');
  }
  return text;
}

// Whether one turns into the other by changing at most two neighbouring letters.
bool differ_by_a_slip(std::string_view a, std::string_view b) {
  const size_t shorter = std::min(a.size(), b.size());
  size_t head = 0, tail = 0;
  while (head < shorter && a[head] == b[head]) ++head;
  while (head + tail < shorter && a[a.size() - 1 - tail] == b[b.size() - 1 - tail]) ++tail;
  return a != b && std::max(a.size(), b.size()) - head - tail <= 2;
}

// A value, with the place of its key: an empty value has no place of its own, and an alias has its anchor's.
struct Entry {
  std::string key;
  YAML::Mark mark;
  YAML::Node value;
};
using Entries = std::map<std::string, const Entry, std::less<>>;

const Entry* find(const Entries& entries, std::string_view key) {
  const auto found = entries.find(key);
  return found == entries.end() ? nullptr : &found->second;
}

std::string shown(const YAML::Node& value) {
  if (value.IsScalar()) return fmt::format("\"{}\"", printable(value.Scalar()));
  if (value.IsSequence()) return "a list";
  return value.IsMap() ? "a map" : "empty";
}

class RuleReader {
 public:
  explicit RuleReader(const Path& file) : file_name_(printable(file.filename().string())) {}

  std::vector<Rule> read(const std::string& text) const {
    const YAML::Node list = parse(text);
    if (list.IsNull() || (list.IsSequence() && list.size() == 0))
      fail("{}, line 1: it holds no rules; add one that starts with \"- match:\"", file_name_);
    if (!list.IsSequence()) {
      fail("{}: the file is {}, not a list of rules; start each rule with \"- match:\"", at(list.Mark()),
           shown(list));
    }
    std::vector<Rule> rules;
    for (const YAML::Node& item : list) rules.push_back(read_rule({"the rule", item.Mark(), item}));
    return rules;
  }

 private:
  std::string at(const YAML::Mark& mark) const {
    return fmt::format("{}, line {}", file_name_, std::max(mark.line, 0) + 1);
  }

  YAML::Node parse(const std::string& text) const {
    try {
      if (const auto extra = start_of_second_document(text)) {
        fail("{}: this is outside the list of rules; indent all rules alike, with no \"---\" between them",
             at(*extra));
      }
      return YAML::Load(text);
    } catch (const YAML::Exception& error) {
      const bool is_escape = error.msg.starts_with(YAML::ErrorMsg::INVALID_ESCAPE);
      fail("{}: this is not valid YAML ({}); {}", at(error.mark), printable(error.msg),
           is_escape ? "double each backslash, or use single quotes"
                     : "check the quotes, and indent with spaces");
    }
  }

  // Python's YAML reads "<<: *anchor" as that map's entries, under the map's own. yaml-cpp leaves it to us.
  void collect(const Entry& map, Entries& entries, std::vector<YAML::Node>& visited) const {
    if (!map.value.IsMap()) {
      fail("{}: {} is {}; give it indented lines of \"key: value\"", at(map.mark), map.key, shown(map.value));
    }
    if (std::ranges::any_of(visited, [&](const YAML::Node& node) { return node.is(map.value); })) return;
    visited.push_back(map.value);

    std::set<std::string> keys;
    std::vector<Entry> merged;
    for (const auto& pair : map.value) {
      const Entry entry{printable(pair.first.Scalar()), pair.first.Mark(), pair.second};
      if (!keys.insert(entry.key).second) {
        fail("{}: {} has \"{}\" twice; remove one, or start a new rule with \"- match:\"", at(entry.mark),
             map.key, entry.key);
      }
      if (entry.key != "<<") {
        entries.emplace(entry.key, entry);
      } else if (entry.value.IsSequence()) {
        for (const YAML::Node& item : entry.value) merged.push_back({entry.key, entry.mark, item});
      } else {
        merged.push_back(entry);
      }
    }
    for (const Entry& entry : merged) collect(entry, entries, visited);
  }

  Entries entries_of(const Entry& map) const {
    Entries entries;
    std::vector<YAML::Node> visited;
    if (!map.value.IsNull()) collect(map, entries, visited);
    return entries;
  }

  Entries entries_of(const Entry& map, std::initializer_list<std::string_view> known) const {
    Entries entries = entries_of(map);
    for (const auto& [key, entry] : entries) {
      if (std::ranges::find(known, key) != known.end()) continue;
      fail("{}: unknown key \"{}\" in {}, which takes {}; check its spelling and indentation", at(entry.mark),
           key, map.key, fmt::join(known, ", "));
    }
    return entries;
  }

  std::string text_of(const Entry& entry) const {
    if (!entry.value.IsScalar())
      fail("{}: {} is {}; give it text in quotes", at(entry.mark), entry.key, shown(entry.value));
    return entry.value.Scalar();
  }

  bool truth_of(const Entry& entry) const {
    bool truth = false;
    if (YAML::convert<bool>::decode(entry.value, truth)) return truth;
    if (const auto number = number_after("", entry.value.Scalar())) return *number != 0;
    fail("{}: {} is {}; use True or False", at(entry.mark), entry.key, shown(entry.value));
  }

  // PyTorch calls AMD's cards "cuda" too.
  std::string device_of(const Entry& entry) const {
    const std::string name = ascii_lowercase(entry.value.Scalar());
    if (name == "cpu") return "cpu";
    if (name == "cuda") return "gpu:0";
    if (const auto number = number_after("cuda:", name)) return fmt::format("gpu:{}", *number);
    fail("{}: the device is {}; use cpu, cuda, or cuda:N for GPU N of any vendor", at(entry.mark),
         shown(entry.value));
  }

  std::map<int, Place> transfers_of(const Entry& map) const {
    if (!map.value.IsMap() && !map.value.IsNull()) {
      fail("{}: transfer_map is {}; give it indented lines such as 30: \"cuda:1\"", at(map.mark),
           shown(map.value));
    }
    std::map<int, Place> transfers;
    for (const auto& [key, entry] : entries_of(map)) {
      const auto layer = number_after("", key);
      if (!layer) {
        fail("{}: transfer_map has the key \"{}\"; use a layer's number, as in 30: \"cuda:1\"",
             at(entry.mark), key);
      }
      transfers[*layer] = {device_of(entry), at(entry.mark)};
    }
    return transfers;
  }

  void read_match(const Entry& match, Rule& rule) const {
    const Entries entries = entries_of(match, {"name", "class"});
    if (entries.empty()) fail("{}: match has neither name nor class; indent one under it", at(match.mark));
    if (const Entry* name = find(entries, "name")) rule.name.emplace(text_of(*name), at(name->mark));
    if (const Entry* class_path = find(entries, "class")) rule.class_path = text_of(*class_path);
  }

  // Operators take what arguments they like, so an unknown one is no error.
  void read_kwargs(const Entry& kwargs, Rule& rule) const {
    for (const auto& [key, entry] : entries_of(kwargs)) {
      if (key == "generate_device") rule.place = Place{device_of(entry), rule.origin};
      if (key == "transfer_map") rule.transfers = transfers_of(entry);
      for (const std::string_view meant : {"generate_device", "transfer_map"}) {
        if (differ_by_a_slip(key, meant))
          log_warning("{}: \"{}\" has no effect; did you mean {}?", at(entry.mark), key, meant);
      }
      if (key == "recursive")
        log_warning("{}: recursive has no effect in kwargs; indent it like replace", at(entry.mark));
    }
  }

  void read_replace(const Entry& replace, Rule& rule) const {
    // Some of ktransformers' own files have `device` here, though it never reads that.
    const Entries entries = entries_of(replace, {"class", "kwargs", "device"});
    if (const Entry* class_path = find(entries, "class"))
      rule.has_operator = text_of(*class_path) != "default";
    if (const Entry* kwargs = find(entries, "kwargs")) read_kwargs(*kwargs, rule);
  }

  Rule read_rule(const Entry& item) const {
    Rule rule{.origin = at(item.mark)};
    const Entries entries = entries_of(item, {"match", "replace", "recursive"});
    const Entry* match = find(entries, "match");
    if (match == nullptr) fail("{}: the rule has no match; add one with a name or a class", rule.origin);
    read_match(*match, rule);
    const Entry* replace = find(entries, "replace");
    if (replace == nullptr)
      fail("{}: the rule has no replace; add one with generate_device in its kwargs", rule.origin);
    read_replace(*replace, rule);
    if (const Entry* recursive = find(entries, "recursive")) rule.recursive = truth_of(*recursive);
    return rule;
  }

  std::string file_name_;
};

}  // namespace

std::vector<Rule> read_rules(const Path& file) {
  return RuleReader(file).read(without_idle_tabs(read_text_file(file)));
}

}  // namespace ruddle
