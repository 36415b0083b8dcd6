#include "runtime/cards.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/environment.h"
#include "base/units.h"
#include "isa/assembly.h"
#include "machine/fault.h"

namespace ruddle::hipsim {
namespace {

[[noreturn]] void refuse(std::string_view field) {
  fault(
      Status::kNotInitialized,
      "HIPSIM_DEVICES has '{}'; write cards like gfx1036:2G,gfx1201:32G (docs/hipsim.md lists the settings)",
      field);
}

uint64_t required_size(std::string_view text) {
  const auto size = parse_size(text);
  if (!size) refuse(text);
  return *size;
}

void apply_setting(Card& card, std::string_view field) {
  std::string_view value = field;
  if (field == "xnack+" || field == "xnack-" || field == "sramecc+" || field == "sramecc-") {
    card.features.append(":").append(field);
  } else if (field == "integrated" || field == "discrete") {
    card.integrated = field == "integrated";
  } else if (field == "overcommit") {
    card.overcommits = true;
  } else if (field == "nopeer" || field == "badpeer") {
    card.peers = field == "nopeer" ? Card::Peers::kAbsent : Card::Peers::kCorrupt;
  } else if (strip_prefix(value, "link=")) {
    card.link_bytes_per_second = required_size(value);
    if (card.link_bytes_per_second == 0) refuse(field);
  } else if (strip_prefix(value, "spill=")) {
    card.spill_bytes = required_size(value);
  } else if (field == "wrong") {
    card.wrong_kernels = "";
  } else if (strip_prefix(value, "wrong=")) {
    card.wrong_kernels = value;
  } else if (strip_prefix(value, "name=")) {
    card.name = value;
  } else if (strip_prefix(value, "skip=")) {
    card.skipped_kernels.emplace(value);
  } else if (strip_prefix(value, "free=")) {
    card.reported_free_bytes = required_size(value);
  } else if (strip_prefix(value, "cus=")) {
    card.compute_units = parse_integer(value).value_or(0);
    if (card.compute_units <= 0) refuse(field);
  } else if (strip_prefix(value, "isa=")) {
    card.silicon = card.accepted = find_target(value);
    if (!card.silicon) refuse(field);
  } else {
    card.memory_bytes = required_size(field);
  }
}

Card parse_card(std::string_view text, int position) {
  const std::vector<std::string_view> fields = split(text, ':');
  if (!fields[0].starts_with("gfx") || fields[0].size() < 6) refuse(text);
  // clang can't build for Hygon's gfx936, so an object for a near relative stands in.
  const Target* target = find_target(fields[0] == "gfx936" ? "gfx906" : fields[0]);
  Card card{.position = position,
            .target = std::string(fields[0]),
            .silicon = target,
            .accepted = target,
            .memory_bytes = 16 * kGiB,
            .compute_units = target ? target->compute_units : 32,
            .integrated = target && target->integrated};
  for (size_t i = 1; i < fields.size(); ++i) apply_setting(card, fields[i]);
  return card;
}

// The per-card form counts topology nodes, of which the CPU is the first. As in ROCm's libhsakmt, a value
// that is set but malformed, even an empty one, keeps the runtime from starting.
void apply_override(Card& card) {
  std::string variable = fmt::format("HSA_OVERRIDE_GFX_VERSION_{}", card.position + 1);
  if (!std::getenv(variable.c_str())) variable = "HSA_OVERRIDE_GFX_VERSION";
  const char* value = std::getenv(variable.c_str());
  if (!value) return;
  std::vector<int64_t> version;
  for (const std::string_view part : split(value, '.')) version.push_back(parse_integer(part).value_or(-1));
  if (version.size() != 3 || *std::min_element(version.begin(), version.end()) < 0) {
    fault(Status::kNoDevice, "{} '{}' is invalid", variable, value);
  }
  card.target = fmt::format("gfx{}{:x}{:x}", version[0], version[1], version[2]);
  card.accepted = find_target(card.target);
}

// The list ends at its first entry that names no card, or names one again.
std::vector<Card> filter(const std::vector<Card>& cards, const char* list) {
  if (!list) return cards;
  std::vector<Card> kept;
  for (std::string_view entry : split(list, ',')) {
    while (strip_prefix(entry, " ") || strip_suffix(entry, " ")) {
    }
    std::vector<const Card*> matches;
    const bool is_uuid = strip_prefix(entry, "GPU-");
    for (int i = 0; i < std::ssize(cards); ++i) {
      if (is_uuid ? cards[i].uuid().starts_with(entry) : parse_integer(entry) == i)
        matches.push_back(&cards[i]);
    }
    const auto is_match = [&](const Card& card) { return card.position == matches[0]->position; };
    if (matches.size() != 1 || std::any_of(kept.begin(), kept.end(), is_match)) break;
    kept.push_back(*matches[0]);
  }
  return kept;
}

}  // namespace

std::optional<uint64_t> parse_size(std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  const size_t unit = text.end() - end == 1 ? std::string_view("KMGT").find(*end) : std::string_view::npos;
  if (error != std::errc() || unit == std::string_view::npos || !(number >= 0 && number < 1e6))
    return std::nullopt;
  return static_cast<uint64_t>(number * static_cast<double>(kKiB << (10 * unit)));
}

int Card::wave_size() const {
  if (silicon) return silicon->wave_size();
  return target.size() == 6 ? 64 : 32;  // gfx9 and before have three digits
}

std::string Card::uuid() const { return fmt::format("{:02x}5ca1ab1e0ddba1", 0xa0 + position); }

std::vector<Card> visible_cards() {
  const std::string list = environment_variable("HIPSIM_DEVICES").value_or("gfx1201:16G");
  if (list == "none") return {};
  std::vector<Card> cards;
  for (const std::string_view entry : split(list, ',')) {
    cards.push_back(parse_card(entry, cards.size()));
    apply_override(cards.back());
  }
  const char* hip_list = std::getenv("HIP_VISIBLE_DEVICES");
  return filter(filter(cards, std::getenv("ROCR_VISIBLE_DEVICES")),
                hip_list ? hip_list : std::getenv("CUDA_VISIBLE_DEVICES"));
}

}  // namespace ruddle::hipsim
