include(${PROJECT_SOURCE_DIR}/cmake/GpuTargets.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/GpuKernels.cmake)

ruddle_choose_gpu_targets(targets)
ruddle_embed_kernels(embedded_images ${targets})

ruddle_library(gpu
  SOURCES
    ${embedded_images}
    device_program.cpp
    drivers/cuda_cards.cpp
    drivers/hip_cards.cpp
    drivers/runtime_driver.cpp
    forward_pass.cpp
    gpu.cpp
    gpu_backend.cpp
    gpu_devices.cpp
    kernel_images.cpp
    memory_map.cpp
    projector.cpp
    step_inputs.cpp
    weight_upload.cpp
  USES ruddle_ops PkgConfig::zstd)
