#pragma once

#include "cli/command_line.h"
#include "server/chat_defaults.h"

namespace ruddle::cli {

// The flags that set a server's defaults for chat requests.
void add_chat_flags(CommandLine& line, server::ChatDefaults& defaults);

}  // namespace ruddle::cli
