// dump-kernels FOLDER: writes FOLDER/TARGET/MODULE for each built-in target, exactly as a driver gets it.
#include <cstdio>

#include "backends/gpu/embedded_kernels.h"
#include "backends/gpu/kernel_images.h"
#include "base/file.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: dump-kernels FOLDER\n", stderr);
    return 2;
  }
  try {
    for (const auto& image : ruddle::gpu::embedded_images()) {
      const ruddle::Path folder = ruddle::Path(argv[1]) / image.target;
      std::filesystem::create_directories(folder);
      ruddle::OutputFile file(folder / image.module);
      file.write(ruddle::gpu::kernel_image(image.target, image.module));
      file.commit();
    }
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
