// Running other programs. No shell takes part, so paths and arguments may hold any character.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace ruddle {

// main's arguments, in UTF-8.
std::vector<std::string> program_arguments(int count, char** arguments);

// The executable file at `name`, or for a bare name the first on the PATH.
std::optional<Path> find_program(const Path& name);

struct ProgramResult {
  int status;          // As a shell reports it: 128 and the signal's number if one ended the program.
  std::string output;  // Standard output and standard error together.
};

// Waits for the program to end. Its standard input is empty.
ProgramResult run_program(const Path& program, const std::vector<std::string>& arguments);

}  // namespace ruddle
