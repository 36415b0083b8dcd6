#include "base/process.h"
#include "cli/program.h"

int main(int argc, char** argv) {
  return ruddle::cli::run_command_line(ruddle::program_arguments(argc, argv));
}
