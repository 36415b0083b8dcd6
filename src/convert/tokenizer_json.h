#pragma once

#include "convert/token_table.h"
#include "formats/json_value.h"

namespace ruddle {

// Reads a byte-level or SentencePiece-style BPE: its tokens go into `tokens`, and its rules into `metadata`.
void read_tokenizer_json(const JsonValue& json, TokenTable& tokens, Metadata& metadata);

}  // namespace ruddle
