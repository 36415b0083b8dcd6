#include "cli/bench_server_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/json_output.h"
#include "cli/statistics.h"

namespace ruddle::cli {
namespace {

using Row = nlohmann::ordered_json;

double seconds_between(TimedReply::Clock::time_point start, TimedReply::Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

// The first token ends the wait for the prompt, so it isn't part of the decoding.
std::optional<double> decode_speed(const TimedReply& reply) {
  const double seconds = seconds_between(reply.first_token, reply.last_token);
  if (reply.generated_tokens < 2 || seconds <= 0) return std::nullopt;
  return (reply.generated_tokens - 1) / seconds;
}

Row make_row(const std::string& model, const ServerRun& run, bool with_samples) {
  Mean wait;
  Mean speed;
  std::vector<double> waits;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  Row samples = Row::array();
  for (const TimedReply& reply : run.replies) {
    waits.push_back(1000 * seconds_between(reply.sent, reply.first_token));
    wait.add(waits.back());
    const std::optional<double> own_speed = decode_speed(reply);
    if (own_speed) speed.add(*own_speed);
    prompt_tokens += reply.prompt_tokens.value_or(0);
    cached_tokens += reply.cached_tokens;
    generated_tokens += reply.generated_tokens;
    samples.push_back({{"n_gen", reply.generated_tokens},
                       {"ttft_ms", waits.back()},
                       {"ts", own_speed ? Row(*own_speed) : Row()}});
  }
  std::ranges::sort(waits);
  const double seconds =
      seconds_between(std::ranges::min(run.replies, {}, &TimedReply::sent).sent,
                      std::ranges::max(run.replies, {}, &TimedReply::last_token).last_token);
  Row row = {{"model", model},
             {"n_streams", run.streams},
             {"n_requests", run.replies.size()},
             {"n_prompt", prompt_tokens},
             {"n_cached", cached_tokens},
             {"n_gen", generated_tokens},
             {"seconds", seconds},
             {"avg_ttft_ms", wait.value()},
             {"stddev_ttft_ms", wait.deviation()},
             {"median_ttft_ms", (waits[(waits.size() - 1) / 2] + waits[waits.size() / 2]) / 2},
             {"max_ttft_ms", waits.back()},
             {"avg_ts", speed.value()},
             {"stddev_ts", speed.deviation()},
             {"total_ts", generated_tokens / seconds}};
  if (with_samples) row["samples"] = std::move(samples);
  return row;
}

void print_markdown(const Row& rows) {
  constexpr std::string_view kLine =
      "| {:>7} | {:>8} | {:>7} | {:>7} | {:>9} | {:>17} | {:>9} | {:>16} | {:>10} |\n";
  fmt::print(kLine, "streams", "requests", "prompt", "cached", "generated", "first token, ms", "slowest",
             "t/s of a stream", "t/s in all");
  fmt::print(
      "| ------: | -------: | ------: | ------: | --------: | ----------------: | --------: "
      "| ---------------: | ---------: |\n");
  for (const Row& row : rows) {
    const auto count = [&](const char* name) { return row[name].dump(); };
    const auto number = [&](const char* name) { return fmt::format("{:.1f}", row[name].get<double>()); };
    fmt::print(kLine, count("n_streams"), count("n_requests"), count("n_prompt"), count("n_cached"),
               count("n_gen"), number("avg_ttft_ms") + " ± " + number("stddev_ttft_ms"),
               number("max_ttft_ms"), number("avg_ts") + " ± " + number("stddev_ts"), number("total_ts"));
  }
}

}  // namespace

void print_server_report(BenchReport::Format format, const std::string& model,
                         const std::vector<ServerRun>& runs) {
  Row rows = Row::array();
  for (const ServerRun& run : runs)
    rows.push_back(make_row(model, run, format == BenchReport::Format::kJson));
  if (format == BenchReport::Format::kMarkdown) {
    print_markdown(rows);
  } else if (format == BenchReport::Format::kCsv) {
    for (size_t i = 0; i < rows.size(); ++i) print_csv(rows[i], i == 0);
  } else {
    print_indented(rows);
  }
}

}  // namespace ruddle::cli
