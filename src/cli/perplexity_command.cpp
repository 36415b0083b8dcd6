#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "cli/perplexity_caches.h"
#include "cli/perplexity_chunks.h"
#include "cli/prediction_quality.h"
#include "cli/reference_logits.h"
#include "engine/engine.h"
#include "text/tokenizer.h"

namespace ruddle::cli {
namespace {

constexpr int kDefaultChunkTokens = 512;

struct PerplexityFlags {
  ModelFlags model;
  CacheTypeLists cache_types;
  std::string text_file;
  std::string ids_file;
  int chunks = -1;
  std::string reference_file;
  bool compare = false;
  std::string logits_file;
  std::optional<int> last;
  int one_by_one_from = kUnlimited;

  void add_to(CommandLine& line);
  void check() const;
  std::vector<CacheOptions> caches() const { return cache_types.settings(model.plan.cache); }
};

void PerplexityFlags::add_to(CommandLine& line) {
  model.add_all_but_cache_types_to(line);
  cache_types.add_to(line);
  line.add("-f,--file", text_file, "The text");
  line.add("--ids", ids_file, "A file of token ids, in place of the text");
  line.add("--chunks", chunks, IntWithin{-1}, "Stop after this many chunks of -c tokens (512 by default)");
  line.add("--kl-divergence-base", reference_file,
           "Write this file of predictions, or read it with --kl-divergence");
  line.add("--kl-divergence", compare, "Compare with the predictions in --kl-divergence-base");
  line.add("--save-logits", logits_file, "Evaluate the text whole, and write its logits to this .npy file");
  line.add("--last", last, IntWithin{1}, "Save the logits of only the last N positions");
  line.add("--prefill", one_by_one_from, IntWithin{0},
           "Evaluate the first N tokens in batches, the rest one by one");
}

void PerplexityFlags::check() const {
  if (compare && reference_file.empty()) fail_usage("--kl-divergence needs --kl-divergence-base FILE");
  if (!compare && text_file.empty() == ids_file.empty()) fail_usage("give one of -f TEXT and --ids FILE");
  if (chunks == 0) fail_usage("--chunks 0 leaves nothing to score; use 1 or more, or -1 for all");
  if (caches().size() > 1 && !(logits_file.empty() && reference_file.empty())) {
    fail_usage(
        "a list of cache types is compared with f16; drop --save-logits and --kl-divergence-base, or name "
        "one type");
  }
  if (logits_file.empty() && last) fail_usage("--last goes with --save-logits");
  if (!logits_file.empty() && (chunks > 0 || !reference_file.empty())) {
    fail_usage("--save-logits evaluates the text whole; drop --chunks and --kl-divergence-base");
  }
}

// Takes what `tokenize --ids` prints, or plain numbers.
std::vector<Token> read_ids(const std::string& path) {
  const std::string text = read_prompt_file(path);
  constexpr std::string_view kSeparators = "[], \t\r\n";
  std::vector<Token> ids;
  for (size_t begin = text.find_first_not_of(kSeparators); begin != std::string::npos;) {
    const size_t end = text.find_first_of(kSeparators, begin);
    const std::string word = text.substr(begin, end - begin);
    try {
      parse_value(word, ids.emplace_back());
    } catch (const UsageError&) {
      fail("{} has '{}' where a token id should be; write ids as [1, 2, 3] or 1 2 3", path, printable(word));
    }
    begin = text.find_first_not_of(kSeparators, end);
  }
  return ids;
}

ChunkedText read_text(const PerplexityFlags& flags, const Model& model,
                      const ReferenceLogitsReader* reference) {
  if (!flags.ids_file.empty() && !flags.logits_file.empty()) return {read_ids(flags.ids_file)};
  const Tokenizer tokenizer(read_vocabulary(model.gguf().metadata()));
  ChunkedText text{.bos = tokenizer.vocabulary().add_bos ? tokenizer.vocabulary().bos : std::nullopt};
  if (reference) {
    text.tokens = reference->tokens();
  } else if (!flags.ids_file.empty()) {
    text.tokens = read_ids(flags.ids_file);
  } else {
    text.tokens = tokenizer.encode(read_prompt_file(flags.text_file), {.parse_control = false});
  }
  return text;
}

// NumPy's format 1.0, for an f32 array of [rows][columns].
std::string npy_header(int rows, int columns) {
  constexpr size_t kDescriptionBytes = 118;  // With the 10 before it, the array starts at a multiple of 64.
  const std::string description =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {})}}", rows, columns);
  return fmt::format("\x93NUMPY\x01{0}{1}{0}{2:{3}}\n", '\0', static_cast<char>(kDescriptionBytes),
                     description, kDescriptionBytes - 1);
}

void save_logits(PerplexityFlags& flags, Model model) {
  std::vector<Token> tokens = read_text(flags, model, nullptr).tokens;
  const int count = static_cast<int>(tokens.size());
  if (count == 0) fail("{}{} holds no tokens; give it some", flags.text_file, flags.ids_file);
  const int saved = std::min(count, flags.last.value_or(count));
  OutputFile file(flags.logits_file);
  file.write(npy_header(saved, model.info().vocabulary_size));

  flags.model.plan.context = flags.model.plan.context.value_or(count);
  flags.model.plan.scored_rows = saved;
  const PlacedModel placed = flags.model.place(std::move(model));
  Engine engine(placed.model.program(), *placed.device, placed.plan, nullptr);
  const auto write_row = [&](int, std::span<const float> logits) { file.write(std::as_bytes(logits)); };
  engine
      .submit({.prompt = std::move(tokens),
               .max_tokens = 0,
               .scoring = {count - saved, write_row},
               .one_by_one_from = flags.one_by_one_from})
      .wait();
  file.commit();
  log_info("wrote the logits of {} positions to {}", saved, flags.logits_file);
}

int chunk_tokens(const PerplexityFlags& flags, const Model& model, const ReferenceLogitsReader* reference) {
  std::optional<int> asked = flags.model.plan.context;
  if (asked == 0) asked = model.info().trained_context;
  const int context = asked.value_or(reference ? reference->context() : kDefaultChunkTokens);
  if (reference && context != reference->context()) {
    fail("{} was made with -c {}, not {}; drop -c", flags.reference_file, reference->context(), context);
  }
  if (context < kSmallestScoredContext) {
    fail_usage("-c {} leaves no token to score; use {} or more", context, kSmallestScoredContext);
  }
  return context;
}

void keep_whole_chunks(std::vector<Token>& tokens, int context, int most_chunks) {
  size_t chunks = tokens.size() / context;
  if (chunks == 0) {
    fail("the text has {} tokens, fewer than one chunk of {}; use a longer text or a smaller -c",
         tokens.size(), context);
  }
  if (most_chunks > 0) chunks = std::min<size_t>(chunks, most_chunks);
  tokens.resize(chunks * context);
}

void measure_perplexity(PerplexityFlags& flags, Model model) {
  const int vocabulary_size = model.info().vocabulary_size;
  std::optional<ReferenceLogitsReader> reference;
  if (flags.compare) reference.emplace(flags.reference_file, vocabulary_size);
  const int context = chunk_tokens(flags, model, reference ? &*reference : nullptr);
  ChunkedText text = read_text(flags, model, reference ? &*reference : nullptr);
  keep_whole_chunks(text.tokens, context, flags.chunks);
  text.context = context;
  text.one_by_one_from = flags.one_by_one_from;
  flags.model.plan.context = context;
  flags.model.plan.scored_rows = context - first_scored_position(context);
  if (flags.caches().size() > 1) {
    compare_caches(flags.model, std::move(model), flags.caches(), text);
    return;
  }

  std::optional<ReferenceLogitsWriter> writer;
  if (!flags.compare && !flags.reference_file.empty()) {
    writer.emplace(flags.reference_file, context, vocabulary_size, text.tokens);
  }
  const PlacedModel placed = flags.model.place(std::move(model));
  Engine engine(placed.model.program(), *placed.device, placed.plan, nullptr);

  Perplexity perplexity;
  Divergence divergence;
  const auto on_prediction = [&](const std::vector<float>& log_probabilities, Token next) {
    perplexity.add(log_probabilities, next);
    if (writer) writer->append(log_probabilities);
    if (reference) divergence.add({reference->next(), next}, log_probabilities, next);
  };
  const int chunks = text.chunks();
  log_info("scoring {} chunks of {} tokens", chunks, context);
  for (int i = 0; i < chunks; ++i) {
    text.score(engine, i, on_prediction);
    fmt::print("[{}]{:.4f},{}", i + 1, perplexity.value(), i + 1 == chunks ? "\n" : "");
    std::fflush(stdout);
  }
  if (writer) writer->commit();
  if (reference) divergence.print(perplexity);
  fmt::print("Final estimate: PPL = {:.4f} +/- {:.5f}\n", perplexity.value(), perplexity.standard_error());
}

}  // namespace

void perplexity_command(CommandLine& line) {
  PerplexityFlags flags;
  flags.add_to(line);
  line.parse();
  flags.check();
  flags.model.plan.cache = flags.caches().front();
  if (flags.logits_file.empty()) {
    measure_perplexity(flags, flags.model.open_model());
  } else {
    save_logits(flags, flags.model.open_model());
  }
}

}  // namespace ruddle::cli
