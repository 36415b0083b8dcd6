#pragma once

#include "text/grammar/builder.h"
#include "text/grammar/rules.h"

namespace ruddle::grammar {

NodeId free_text(const GrammarBuilder::FreeText& text, Rules& rules);

}  // namespace ruddle::grammar
