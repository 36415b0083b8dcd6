#include "cli/verification.h"

#include <algorithm>
#include <random>

#include "base/log.h"
#include "cli/model_flags.h"
#include "cli/perplexity_chunks.h"
#include "cli/prediction_quality.h"
#include "cli/reference_logits.h"
#include "text/tokenizer.h"

namespace ruddle::cli {
namespace {

constexpr int kChunkTokens = 512;
constexpr int kMostChunks = 8;

// The second half is what gets scored, so it has prose, code and numbers.
constexpr std::string_view kBuiltInText =
    R"(A river carries sand from the hills to the sea, and drops it wherever the water slows. Over many years the
sand builds a delta, and the river has to find new ways through it. People who farm there gain rich soil, but they
live with floods. They raise banks along the channels, which keep the fields dry for a while. The sand then settles
on the bed instead, so the river rises, and the banks must be raised again.

Question: Why does building banks make later floods worse?
Answer: Because the river can no longer spread its sand over the land. Its bed climbs above the fields, and when a
bank finally breaks, the water has further to fall and nowhere to drain.

An engineer keeps the height of the water for each day, and wants to know the longest run of days above a limit:

def longest_flood(heights, limit):
    longest = current = 0
    for height in heights:
        current = current + 1 if height > limit else 0
        longest = max(longest, current)
    return longest

For the heights 2, 5, 6, 3, 7, 8, 9 and a limit of 4, the function returns 3, since the last three days are all
above the limit. If the bed rises by 2 centimetres a year, it will be a metre higher after 50 years. The town council
read her report twice, and then decided to give some of the lowest fields back to the river.
)";

// The file's name goes as soon as it is mapped, so that an interruption leaves nothing behind.
Model open_exact_copy(const Path& source, const ConvertOptions& options, const Path& folder) {
  const Path path = folder / fmt::format(".ruddle-{:08x}.gguf", std::random_device()());
  convert_checkpoint(source, path,
                     {.keeps_f32 = true,
                      .encoding = {.threads = options.encoding.threads},
                      .name = options.name,
                      .adapter = options.adapter});
  const std::shared_ptr<void> remover(nullptr, [&](void*) {
    std::error_code error;
    std::filesystem::remove(path, error);
  });
  return ModelFlags{.model = path.string()}.open_model();
}

template <class OnPrediction>
void score(Model model, const ChunkedText& text, const OnPrediction& on_prediction) {
  ModelFlags flags;
  flags.plan.context = flags.plan.scored_rows = text.context;
  flags.plan.cache = {.key_type = CacheType::kF16, .value_type = CacheType::kF16};
  const PlacedModel placed = flags.place(std::move(model));
  Engine engine(placed.model.program(), *placed.device, placed.plan, nullptr);
  for (int chunk = 0; chunk < std::min(text.chunks(), kMostChunks); ++chunk)
    text.score(engine, chunk, on_prediction);
}

}  // namespace

void verify_conversions(const Path& source, const ConvertOptions& options, std::span<const Path> results,
                        std::string_view text) {
  log_info("verifying against the source's own weights");
  if (text.empty()) text = kBuiltInText;
  Model exact = open_exact_copy(source, options, results.front().parent_path());
  const Tokenizer tokenizer(read_vocabulary(exact.gguf().metadata()));
  ChunkedText chunks{.tokens = tokenizer.encode(text, {.parse_control = false}),
                     .bos = tokenizer.vocabulary().add_bos ? tokenizer.vocabulary().bos : std::nullopt};
  chunks.context = static_cast<int>(std::min<size_t>(chunks.tokens.size(), kChunkTokens));
  if (chunks.context < kSmallestScoredContext)
    fail("the text has {} tokens, too few to verify with; give it a few hundred", chunks.context);

  std::vector<Prediction> expected;
  score(std::move(exact), chunks,
        [&](const std::vector<float>& predicted, Token next) { expected.emplace_back(predicted, next); });
  for (const Path& result : results) {
    Divergence divergence;
    auto base = expected.begin();
    score(ModelFlags{.model = result.string()}.open_model(), chunks,
          [&](const std::vector<float>& predicted, Token next) { divergence.add(*base++, predicted, next); });
    fmt::print("{}: KL divergence {:.6f} ± {:.6f}, same top token {:.1f}%, over {} tokens\n", result.string(),
               divergence.mean().value(), divergence.mean().standard_error(),
               100 * divergence.same_best().value(), expected.size());
  }
}

}  // namespace ruddle::cli
