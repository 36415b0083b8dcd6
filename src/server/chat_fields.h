// Reads the fields of OpenAI's chat completions, with llama-server's additions.
#pragma once

#include "server/chat_generation.h"

namespace ruddle::server {

// All that shapes the prompt and the calls. The sampling fields are left.
ChatRequest read_chat_fields(const Field& body, const ServedModel& model);

// The request has `functions`, which came before `tools`, and so expects a `function_call`.
bool uses_legacy_functions(const Field& body);

}  // namespace ruddle::server
