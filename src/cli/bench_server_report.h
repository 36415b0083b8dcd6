#pragma once

#include <string>
#include <vector>

#include "cli/bench_report.h"
#include "cli/bench_server_client.h"

namespace ruddle::cli {

// The replies to one pass over the prompts, in the order in which they were sent.
struct ServerRun {
  int streams = 0;
  std::vector<TimedReply> replies;
};

void print_server_report(BenchReport::Format format, const std::string& model,
                         const std::vector<ServerRun>& runs);

}  // namespace ruddle::cli
