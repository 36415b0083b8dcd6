#include "backends/gpu/router.h"

#include <algorithm>

#include "backends/gpu/kernels/layouts.h"

namespace ruddle::gpu {
namespace {

constexpr int kLeastTokenBlocks = 8;

}  // namespace

static_assert(kMaxExperts <= kMostExperts && kMaxExpertGroups <= kRowThreads);
static_assert(kMaxUsedExperts <= 32, "a lane of the narrowest wave takes each chosen expert");

Router::Router(Gpu& gpu, const DeviceProgram& program) : gpu_(gpu), program_(program) {
  const auto routes = [](const DeviceOp& op) { return std::holds_alternative<RouteArguments>(op); };
  if (std::ranges::any_of(program.ops, routes)) route_ = gpu.kernel("route", "route");
}

void Router::launch(RouteArguments arguments, int tokens) const {
  const int wave_size = gpu_.family().wave_size, block_waves = kRowThreads / wave_size;
  const int expert_runs = ceil_div(arguments.experts, kRouteExperts);
  // Sharing a block saves reading the router, but its tokens then choose one after another.
  arguments.block_tokens = std::min(ceil_div(tokens, kLeastTokenBlocks), kRouteTokens);
  // The columns are split until every compute unit has two blocks.
  const int idle_share =
      2 * gpu_.compute_units() * block_waves / (expert_runs * ceil_div(tokens, arguments.block_tokens));
  const int splits =
      std::clamp(std::min(idle_share, arguments.in.width / (4 * wave_size)), 1, kMostRouteSplits);
  arguments.splits = Divisor::of(splits);
  arguments.blocks = 1 + ceil_div(expert_runs * splits, block_waves);
  arguments.partials = reinterpret_cast<float*>(program_.workspace);
  arguments.arrivals = program_.arrivals;

  const auto room = static_cast<int>(kWorkspaceBytes / sizeof(float) / (splits * arguments.experts + 1));
  const int batch = std::min(room, kArrivalCounters * arguments.block_tokens);
  for (int first = 0; first < tokens; first += batch) {
    RouteArguments own = arguments;
    own.tokens = std::min(batch, tokens - first);
    for (Activations* rows : {&own.in, &own.normed, &own.choices})
      rows->values += static_cast<size_t>(first) * rows->stride;
    gpu_.driver().launch(
        {route_, {own.blocks, ceil_div(own.tokens, own.block_tokens)}, kRowThreads, kRouteSharedBytes}, &own);
  }
}

}  // namespace ruddle::gpu
