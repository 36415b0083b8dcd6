// The checks of RopeStore and Attention that hold for any cache type.
#pragma once

#include "backends/harness/attention_program.h"
#include "backends/harness/checks.h"
#include "backends/harness/page_tables.h"

namespace ruddle::harness {

// Checks the step, then one more token of each sequence. Every slot after a sequence's depth starts as NaN.
void check_attention(const Heads& heads, ExactCopies copies, std::vector<Span> spans, Trial& trial);

// The keys and values show only through attention; here the queries are checked directly.
void check_rope(const Heads& heads, Span span, Trial& trial);

}  // namespace ruddle::harness
