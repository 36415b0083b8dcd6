#include "cli/program.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <new>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/terminal.h"
#include "cli/commands.h"

namespace ruddle::cli {
namespace {

enum ExitStatus { kDone = 0, kFailed = 1, kWrongUsage = 2 };

struct Command {
  std::string name;
  void (*run)(CommandLine&);
  std::string summary;
};

const std::vector<Command> kCommands = {
    {"run", run_command, "Chat with a model, or answer one prompt"},
    {"serve", serve_command, "Answer OpenAI's, Anthropic's and Ollama's HTTP APIs, for one model or several"},
    {"bench", bench_command, "Measure prefill and decode speed, or with --server URL that of a server"},
    {"perplexity", perplexity_command, "Measure how well a model predicts a text"},
    {"passkey", passkey_command, "Test whether a model finds a number hidden in a long text"},
    {"tokenize", tokenize_command, "Show the tokens of a text"},
    {"plan", plan_command, "Show what a model would take on a device, without loading it"},
    {"doctor", doctor_command, "Show the GPUs, which one is used and how to fix the others; or test one"},
    {"tune", tune_command, "Find the fastest kernels for a GPU, and keep them for later runs"},
    {"convert", convert_command, "Turn a Hugging Face model into a GGUF file"},
    {"quantize", quantize_command, "Write a GGUF file again with fewer bits"},
    {"imatrix", imatrix_command, "Measure which weights matter on a text, for quantize"},
    {"inspect", inspect_command, "Show what a model file holds"},
    {"pull", pull_command, "Download a model from Hugging Face"},
    {"list", list_command, "Show the models in Ruddle's store, Hugging Face's cache and Ollama's store"},
    {"rm", rm_command, "Remove models from Ruddle's store"},
    {"build-kernels", build_kernels_command, "Compile the kernels for an AMD GPU that isn't built in"},
};

// What a link to the program stands for, by the link's name.
const std::map<std::string, std::string> kLinks = {{"llama-server", "serve"},
                                                   {"llama-cli", "run"},
                                                   {"llama-bench", "bench"},
                                                   {"llama-perplexity", "perplexity"},
                                                   {"llama-quantize", "quantize"}};

bool names_a_server(const std::vector<std::string>& arguments) {
  return std::ranges::any_of(arguments, [](const std::string& argument) {
    return argument == "--server" || argument.starts_with("--server=");
  });
}

void print_usage(std::FILE* stream) {
  fmt::print(stream, "Ruddle runs GGUF language models on AMD GPUs, NVIDIA GPUs and CPUs.\n\n");
  fmt::print(stream, "Usage: ruddle COMMAND [flags]\n\n");
  for (const Command& command : kCommands) fmt::print(stream, "  {:<15}{}\n", command.name, command.summary);
  fmt::print(stream,
             "\n`ruddle COMMAND --help` lists a command's flags, and `ruddle --version` the version.\n");
}

void dispatch(const std::string& name, std::vector<std::string> arguments) {
  if (name == "-h" || name == "--help" || name == "help") {
    print_usage(stdout);
  } else if (name == "--version") {
    fmt::print("ruddle {}\n", RUDDLE_VERSION);
  } else if (name == "bench" && names_a_server(arguments)) {
    CommandLine line("bench --server", "Time prompts against any OpenAI-style server", std::move(arguments));
    bench_server_command(line);
  } else {
    const auto command = std::ranges::find(kCommands, name, &Command::name);
    if (command == kCommands.end()) fail_usage("unknown command '{}'; `ruddle --help` lists them", name);
    CommandLine line(name, command->summary, std::move(arguments));
    command->run(line);
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout))
    fail("can't write to standard output; is the disk full?");
}

// Messages quote files and arguments, whose control characters must not break the line or drive the terminal.
int report(std::string_view message, ExitStatus status) {
  std::fflush(stdout);
  // In one piece, as a console may garble a character that is split.
  std::string line = "error: ";
  for (const unsigned char byte : message) line += static_cast<char>(byte < ' ' || byte == 0x7F ? ' ' : byte);
  std::fputs((line + '\n').c_str(), stderr);
  return status;
}

}  // namespace

int run_command_line(std::vector<std::string> arguments) {
  prepare_standard_streams();
  try {
    if (arguments.empty()) arguments.emplace_back();
    const auto link = kLinks.find(Path(arguments.front()).stem().string());
    arguments.erase(arguments.begin());
    if (link != kLinks.end() && arguments != std::vector<std::string>{"--version"})
      arguments.insert(arguments.begin(), link->second);
    if (arguments.empty()) {
      print_usage(stderr);
      return kWrongUsage;
    }
    dispatch(arguments.front(), {arguments.begin() + 1, arguments.end()});
    return kDone;
  } catch (const HelpShown&) {
    return kDone;
  } catch (const UsageError& error) {
    return report(error.what(), kWrongUsage);
  } catch (const std::bad_alloc&) {
    return report("out of memory; close other programs, or use a smaller model or context (-c)", kFailed);
  } catch (const std::exception& error) {
    return report(error.what(), kFailed);
  }
}

}  // namespace ruddle::cli
