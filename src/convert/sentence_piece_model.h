#pragma once

#include "base/file.h"
#include "convert/token_table.h"

namespace ruddle {

// Reads a tokenizer.model: its tokens go into `tokens`, and its rules into `metadata`.
void read_sentence_piece_model(const Path& path, TokenTable& tokens, Metadata& metadata);

}  // namespace ruddle
