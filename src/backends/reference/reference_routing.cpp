#include "backends/reference/reference_routing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

namespace ruddle {
namespace {

std::vector<double> scores_of(std::span<const double> logits, Routing::Score kind) {
  const bool softmax = kind == Routing::Score::kSoftmax;
  const double best = *std::ranges::max_element(logits);
  std::vector<double> scores;
  for (const double logit : logits)
    scores.push_back(softmax ? std::exp(logit - best) : 1 / (1 + std::exp(-logit)));
  const double total = softmax ? std::accumulate(scores.begin(), scores.end(), 0.0) : 1;
  for (double& score : scores) score /= total;
  return scores;
}

// Indices, from the largest value down. NaN counts as the least.
std::vector<int> ranking(std::span<const double> values) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::less(), [&](int index) {
    return std::pair(std::isnan(values[index]) ? std::numeric_limits<double>::infinity() : -values[index],
                     index);
  });
  return order;
}

}  // namespace

void reference_route(std::span<const double> logits, std::span<const float> bias, const Routing& routing,
                     float* choices) {
  const std::vector<double> scores = scores_of(logits, routing.score);
  std::vector<double> biased = scores;
  for (size_t expert = 0; expert < biased.size(); ++expert) biased[expert] += bias[expert];

  const int group_size = static_cast<int>(scores.size()) / routing.groups;
  std::vector<double> group_scores;
  for (int group = 0; group < routing.groups; ++group) {
    const auto members = std::span(biased).subspan(group * group_size, group_size);
    const std::vector<int> order = ranking(members);
    const bool two = routing.group_rank == Routing::GroupRank::kSumOfBestTwo && group_size > 1;
    group_scores.push_back(members[order[0]] + (two ? members[order[1]] : 0));
  }
  std::vector<int> open_groups = ranking(group_scores);
  open_groups.resize(routing.used_groups);

  std::vector<int> chosen = ranking(biased);
  std::erase_if(chosen,
                [&](int expert) { return std::ranges::count(open_groups, expert / group_size) == 0; });
  chosen.resize(routing.used);
  double total = 1e-20;
  for (const int expert : chosen) total += scores[expert];
  for (int i = 0; i < routing.used; ++i) {
    choices[i] = static_cast<float>(chosen[i]);
    choices[routing.used + i] =
        static_cast<float>(scores[chosen[i]] / (routing.normalize ? total : 1) * routing.scale);
  }
}

}  // namespace ruddle
