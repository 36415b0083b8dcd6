#include "backends/gpu/kernel_compiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "backends/gpu/kernel_source.h"
#include "backends/gpu/kernels/targets.h"
#include "backends/gpu/local_kernels.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "base/ruddle_home.h"
#include "base/thread_pool.h"

namespace ruddle::gpu {
namespace {

// The vendors' compilers first, then any clang on the PATH.
std::vector<Path> installed_compilers() {
  std::vector<Path> roots;
  for (const char* variable : {"ROCM_PATH", "HIP_PATH"}) {
    if (const auto folder = environment_variable(variable)) roots.emplace_back(*folder);
  }
  roots.insert(roots.end(), {"/opt/rocm", "/opt/dtk"});
  std::vector<Path> compilers;
  const auto add = [&](const Path& name) {
    const auto program = find_program(name);
    if (program && std::ranges::find(compilers, *program) == compilers.end()) compilers.push_back(*program);
  };
  for (const Path& root : roots) {
    // HIP_PATH may name the hip folder inside an installation.
    for (const char* folder : {"llvm/bin", "lib/llvm/bin", "dcc/bin", "bin", "../llvm/bin"})
      add(root / folder / "clang++");
  }
  add("clang++-22");
  add("clang++");
  return compilers;
}

// The line of a compiler's output that best says what went wrong.
std::string first_error(const ProgramResult& result) {
  std::istringstream lines(result.output);
  std::string first;
  for (std::string line; std::getline(lines, line);) {
    if (line.find("error") != std::string::npos) return line;
    if (first.empty()) first = line;
  }
  return first.empty() ? fmt::format("it ended with status {}", result.status) : first;
}

// The source, written out in a folder that lasts as long as this does.
class Workshop {
 public:
  Workshop(Path folder, const KernelBuild& build) : folder_(std::move(folder)), build_(build) {
    for (const auto& [name, contents] : kernel_source().files) {
      create_folder_in_home((folder_ / name).parent_path());
      write_file(folder_ / name, contents);
    }
    write_file(folder_ / kEmptySource, "");
  }
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;
  ~Workshop() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  // Fails, with the compiler's reason, unless it can build for the target at all.
  void try_out(const Path& compiler) const { compile(compiler, {"empty", kEmptySource, "RUDDLE_EMPTY"}); }

  std::string compile(const Path& compiler, const KernelSource::Module& module) const {
    const Path object = folder_ / (module.name + ".co");
    std::error_code ignored;
    std::filesystem::remove(object, ignored);
    std::vector<std::string> arguments = kernel_source().flags;
    arguments.insert(arguments.end(),
                     {"--offload-arch=" + build_.target, fmt::format("-DRUDDLE_TARGET=\"{}\"", build_.row),
                      "-I" + folder_.string(), "-D" + module.definition, (folder_ / module.file).string(),
                      "-o", object.string()});
    // Started through a link, an older clang takes whichever lld lies beside the link rather than its own.
    arguments.insert(arguments.begin(), "-B" + std::filesystem::canonical(compiler).parent_path().string());
    log_debug("{} {}", compiler.string(), fmt::join(arguments, " "));
    const ProgramResult result = run_program(compiler, arguments);
    if (!result.output.empty()) log_debug("{}", result.output);
    if (result.status != 0) fail("{}", first_error(result));
    std::string image = std::filesystem::exists(object, ignored) ? read_file(object) : "";
    if (!image.starts_with("\177ELF")) fail("it wrote no code object");
    return image;
  }

 private:
  static constexpr const char* kEmptySource = "empty.cpp";

  Path folder_;
  const KernelBuild& build_;
};

Path choose_compiler(const KernelBuild& build, const Workshop& workshop) {
  const std::string remedy = "name the clang++ of the card's vendor with --compiler";
  std::vector<Path> compilers;
  if (!build.compiler) {
    compilers = installed_compilers();
    if (compilers.empty())
      fail("there is no clang++ under ROCM_PATH, HIP_PATH, /opt/rocm or /opt/dtk, or on the PATH; {}",
           remedy);
  } else if (const auto program = find_program(*build.compiler)) {
    compilers = {*program};
  } else {
    fail("{} is not a program; {}", build.compiler->string(), remedy);
  }
  std::string refusals;
  for (const Path& compiler : compilers) {
    try {
      workshop.try_out(compiler);
      return compiler;
    } catch (const Error& error) {
      refusals += fmt::format("{} can't build for {} ({}); ", compiler.string(), build.target, error.what());
    }
  }
  fail("{}{}", refusals, remedy);
}

Archive compile_modules(const Path& compiler, const Workshop& workshop) {
  const std::vector<KernelSource::Module>& modules = kernel_source().modules;
  std::vector<std::string> images(modules.size());
  std::atomic<bool> failed = false;
  ThreadPool().for_each(static_cast<int>(modules.size()), [&](int index, int) {
    if (failed) return;
    try {
      images[index] = workshop.compile(compiler, modules[index]);
    } catch (const Error& error) {
      failed = true;
      fail(
          "{} can't compile the {} kernels ({}); -v shows all that it said, and --like picks other "
          "instructions",
          compiler.string(), modules[index].name, error.what());
    }
  });
  Archive archive;
  for (size_t i = 0; i < modules.size(); ++i) archive[modules[i].name] = std::move(images[i]);
  return archive;
}

}  // namespace

std::optional<std::string> default_row_for(const std::string& target) {
  if (find_target(target.c_str()) != nullptr) return target;
  const auto generation = [](std::string_view name) { return name.substr(0, name.size() - 1); };
  for (const Target& row : kTargets) {
    if (generation(row.name) == generation(target)) return row.name;
  }
  return std::nullopt;
}

Path build_local_kernels(const KernelBuild& build) {
  Path path = std::filesystem::absolute(local_kernels_path(build.target));
  const Path folder = path.parent_path();
  create_folder_in_home(folder);
  const FileLock lock(folder / "lock");
  const Workshop workshop(folder / "source", build);
  const Path compiler = choose_compiler(build, workshop);
  log_info("compiling {} modules for {}, as {}, with {}", kernel_source().modules.size(), build.target,
           family_of(build.row.c_str())->name, compiler.string());
  save_local_kernels(build.target, {build.row, compile_modules(compiler, workshop)});
  return path;
}

}  // namespace ruddle::gpu
