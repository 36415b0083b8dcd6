#include "backends/gpu/step_inputs.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/gpu/kernels/arguments.h"
#include "backends/gpu/kernels/attention/shape.h"
#include "base/error.h"

namespace ruddle::gpu {
namespace {

int pages_of(const Step::Sequence& sequence) {
  return ceil_div(sequence.first_position + sequence.rows, kPageTokens);
}

int recent_pages_of(const Step::Sequence& sequence) {
  return sequence.recent_pages.empty() ? 0 : std::max(pages_of(sequence) - sequence.first_recent_page, 0);
}

template <class T>
void put(std::byte* block, size_t offset, size_t index, const T& value) {
  std::memcpy(block + offset + index * sizeof(T), &value, sizeof(T));
}

StepShape::RunLists write_runs(const Step& step, const StepInputLayout::RunLists& lists, int wave_size,
                               std::byte* block) {
  StepShape::RunLists shape;
  int first_row = 0, page_table = 0;
  for (const Step::Sequence& sequence : step.sequences) {
    const int queries = sequence.rows * lists.kind.group;
    const bool decodes = queries <= kTileSize || sequence.rows == 1;
    const int per_run = decodes ? kTileSize : prefill_run_queries(wave_size, lists.kind.slices);
    StepShape::Runs& runs = decodes ? shape.decode : shape.prefill;
    // The last queries see the most keys, so they start first.
    for (int first = round_up(queries, per_run) - per_run; first >= 0; first -= per_run) {
      const QueryRun run = {.first_row = first_row,
                            .first_position = sequence.first_position,
                            .first_query = first,
                            .queries = std::min(per_run, queries - first),
                            .page_table = page_table,
                            .exact_table = page_table + pages_of(sequence),
                            .has_exact_first_page = sequence.exact_first_page != kNoPage,
                            .first_recent_page = pages_of(sequence) - recent_pages_of(sequence)};
      put(block, decodes ? lists.decode : lists.prefill, runs.count++, run);
      runs.queries = std::max(runs.queries, run.queries);
    }
    runs.pages =
        std::max(runs.pages, static_cast<int>(std::bit_ceil(static_cast<unsigned>(pages_of(sequence)))));
    first_row += sequence.rows;
    page_table += pages_of(sequence) + 1 + recent_pages_of(sequence);
  }
  return shape;
}

}  // namespace

StepInputLayout::StepInputLayout(const Program& program, const StepLimits& limits) {
  size_t end = limits.rows * sizeof(RowInput);
  const auto reserve = [&](size_t bytes) {
    const size_t start = round_up(end, 16);
    end = start + bytes;
    return start;
  };
  output_rows = reserve(limits.outputs * sizeof(int32_t));
  samples = reserve(limits.outputs * sizeof(SampleInput));
  for (const Op& op : program.ops) {
    const auto* attention = std::get_if<Attention>(&op.kind);
    if (attention == nullptr) continue;
    const CacheLayer& layer = program.cache_layers[attention->cache_layer];
    const int group = attention->heads / layer.kv_heads;
    const RunKind kind = {group, head_slices(padded_head_size(layer.head_size))};
    if (std::ranges::find(runs, kind, &RunLists::kind) != runs.end()) continue;
    const size_t decode_runs = limits.sequences * ceil_div(group, kTileSize);
    const size_t prefill_runs = limits.sequences + limits.rows * group / prefill_run_queries(64, kind.slices);
    runs.push_back({kind, reserve(decode_runs * sizeof(QueryRun)), reserve(prefill_runs * sizeof(QueryRun))});
  }
  const size_t table_entries =
      limits.pages_per_sequence + 1 + std::min(limits.exact_pages, limits.pages_per_sequence);
  for (const Op& op : program.ops) {
    if (const auto* sample = std::get_if<Sample>(&op.kind)) mask_words = ceil_div(sample->choices, 32);
  }
  tail = reserve(sizeof(PageId) * limits.sequences * table_entries +
                 sizeof(LogitAdjustment) * limits.adjustments +
                 sizeof(uint32_t) * mask_words * std::min(limits.sequences, limits.outputs));
  capacity = end;
}

WrittenStep write_step_inputs(const Step& step, const StepInputLayout& layout, int wave_size,
                              int previous_results, std::byte* block) {
  const auto token_of = [&](int row) {
    return step.tokens[row] < 0 ? step.tokens[row] - previous_results : step.tokens[row];
  };
  WrittenStep written = {
      .shape = {static_cast<int>(step.tokens.size()), static_cast<int>(step.outputs.size())},
      .bytes = layout.tail};
  const auto append = [&](const auto* values, size_t count) {
    RUDDLE_INVARIANT(written.bytes + count * sizeof *values <= layout.capacity);
    if (count > 0) std::memcpy(block + written.bytes, values, count * sizeof *values);
    written.bytes += count * sizeof *values;
  };

  int row = 0;
  for (const Step::Sequence& sequence : step.sequences) {
    const bool paged = !sequence.pages.empty();  // A Program without a cache needs no pages.
    RUDDLE_INVARIANT(!paged || pages_of(sequence) <= std::ssize(sequence.pages));
    append(sequence.pages.data(), paged ? pages_of(sequence) : 0);
    RUDDLE_INVARIANT(recent_pages_of(sequence) <= std::ssize(sequence.recent_pages));
    append(&sequence.exact_first_page, 1);
    append(sequence.recent_pages.data(), recent_pages_of(sequence));
    for (int i = 0; i < sequence.rows; ++i, ++row) {
      const int position = sequence.first_position + i;
      const PageId page = paged ? sequence.pages[position / kPageTokens] : 0;
      put(block, layout.rows, row,
          RowInput{token_of(row), position, page, sequence.exact_copy_of(position / kPageTokens),
                   i + 1 == sequence.rows});
    }
  }
  for (const auto& lists : layout.runs)
    written.shape.runs.push_back(write_runs(step, lists, wave_size, block));

  written.adjustments = written.bytes;
  int first_adjustment = 0, first_mask_word = 0;
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const Step::Output& output = step.outputs[i];
    const int count = static_cast<int>(output.adjustments.size());
    put(block, layout.output_rows, i, int32_t{output.row});
    put(block, layout.samples, i,
        SampleInput{
            output.draw_key, output.sampling, first_adjustment, count, token_of(output.row),
            output.token_mask.empty() ? -1 : first_mask_word,
            output.wants_log_probabilities ? std::clamp(output.alternatives, 0, kMostAlternatives) : -1,
            output.penalize_row_token, output.wants_token});
    append(output.adjustments.data(), count);
    first_adjustment += count;
    if (!output.token_mask.empty()) first_mask_word += static_cast<int>(layout.mask_words);
  }

  written.masks = written.bytes;
  for (const Step::Output& output : step.outputs) {
    if (output.token_mask.empty()) continue;
    const size_t given = std::min(output.token_mask.size(), layout.mask_words);
    append(output.token_mask.data(), given);
    const std::vector<uint32_t> missing(layout.mask_words - given);
    append(missing.data(), missing.size());
  }
  return written;
}

}  // namespace ruddle::gpu
