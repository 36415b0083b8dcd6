// pull, list and rm.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "formats/gguf.h"
#include "store/hub_selection.h"
#include "store/inventory.h"
#include "store/ollama_store.h"
#include "store/removal.h"
#include "store/resolve.h"

namespace ruddle::cli {
namespace {

constexpr size_t kMaxShownBytes = 4096;

void print_json(const Inventory& inventory) {
  using Json = nlohmann::ordered_json;
  Json rows = Json::array();
  for (const ListedModel& model : inventory.models)
    rows.push_back({{"name", model.name}, {"size", model.bytes}, {"source", model.source}});
  print_indented(rows);
}

void print_table(const Inventory& inventory) {
  if (inventory.models.empty()) return log_info("no models yet; `ruddle pull hf:owner/repo` gets one");
  size_t width = 0;
  for (const ListedModel& model : inventory.models) width = std::max(width, model.name.size());
  fmt::print("{:<{}}  {:>10}  SOURCE\n", "NAME", width, "SIZE");
  for (const ListedModel& model : inventory.models) {
    fmt::print("{:<{}}  {:>10}  {}\n", printable(model.name, kMaxShownBytes), width,
               format_bytes(model.bytes), model.source);
  }
}

}  // namespace

void pull_command(CommandLine& line) {
  std::string model;
  line.add("MODEL", model, "hf:owner/repo[:QUANT]").required();
  line.parse();
  if (model.starts_with(kOllamaPrefix)) {
    fail_usage("Ruddle doesn't download from Ollama; run `ollama pull {}`, and {} then works",
               model.substr(kOllamaPrefix.size()), model);
  }
  if (!model.starts_with(HubName::kPrefix))
    fail_usage("'{}' is not a name on the hub; write hf:owner/repo or hf:owner/repo:QUANT", model);
  const Gguf checked(resolve_model(model));  // A file can match its checksum and still be no model.
  fmt::print("{}\n", HubName::parse(model).text());
}

void list_command(CommandLine& line) {
  bool as_json = false;
  line.add("--json", as_json, "Print a list of objects with name, size in bytes and source");
  line.parse();
  const Inventory inventory = list_models();
  for (const std::string& problem : inventory.problems) log_warning("{}", printable(problem, kMaxShownBytes));
  (as_json ? print_json : print_table)(inventory);
}

void rm_command(CommandLine& line) {
  std::vector<std::string> names;
  line.add_repeated("NAME...", names, "As `ruddle list` shows them").required();
  line.parse();
  remove_models(names);
}

}  // namespace ruddle::cli
