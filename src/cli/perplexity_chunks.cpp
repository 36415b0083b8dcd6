#include "cli/perplexity_chunks.h"

#include <utility>

#include "cli/prediction_quality.h"
#include "cli/reference_logits.h"

namespace ruddle::cli {

void ChunkedText::score(Engine& engine, int chunk, const OnPrediction& on_prediction) const {
  const auto text = std::span(tokens).subspan(static_cast<size_t>(chunk) * context, context);
  Request request{.prompt = {text.begin(), text.end()},
                  .max_tokens = 0,
                  .one_by_one_from = one_by_one_from,
                  .reuse_prefix = false};
  if (bos) request.prompt.front() = *bos;
  request.scoring.first_position = first_scored_position(context);
  request.scoring.on_logits = [&](int position, std::span<const float> logits) {
    if (position + 1 < context) on_prediction(log_softmax(logits), text[position + 1]);
  };
  engine.submit(std::move(request)).wait();
}

}  // namespace ruddle::cli
