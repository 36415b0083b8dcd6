// Each command adds its flags to the command line, parses it and does its work. It fails by throwing.
#pragma once

#include "cli/command_line.h"

namespace ruddle::cli {

// In the order of `ruddle --help`.
void run_command(CommandLine& line);
void serve_command(CommandLine& line);
void bench_command(CommandLine& line);
void bench_server_command(CommandLine& line);  // `bench --server`
void perplexity_command(CommandLine& line);
void passkey_command(CommandLine& line);
void tokenize_command(CommandLine& line);
void plan_command(CommandLine& line);
void doctor_command(CommandLine& line);
void tune_command(CommandLine& line);
void convert_command(CommandLine& line);
void quantize_command(CommandLine& line);
void imatrix_command(CommandLine& line);
void inspect_command(CommandLine& line);
void pull_command(CommandLine& line);
void list_command(CommandLine& line);
void rm_command(CommandLine& line);
void build_kernels_command(CommandLine& line);

}  // namespace ruddle::cli
