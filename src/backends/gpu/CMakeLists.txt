include(${PROJECT_SOURCE_DIR}/cmake/GpuTargets.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/GpuKernels.cmake)

if(RUDDLE_KERNELS_FROM)
  # Kernels are the same on every system, so a cross-build takes those of a finished native one.
  set(embedded_images ${RUDDLE_KERNELS_FROM}/kernels/embedded_images.cpp)
else()
  ruddle_choose_gpu_targets(targets)
  ruddle_embed_kernels(embedded_images ${targets})
  ruddle_add_kernel_lint(tidy-kernels gfx1201 sm_80)
endif()

# ccache can't see what #embed reads, and would hand back the kernels of an earlier build.
ruddle_library(gpu_images SOURCES ${embedded_images})
set_target_properties(ruddle_gpu_images PROPERTIES CXX_COMPILER_LAUNCHER "")

ruddle_library(gpu
  SOURCES
    block_picker.cpp
    cache_pools.cpp
    delta_nets.cpp
    device_program.cpp
    drivers/cuda_cards.cpp
    drivers/hip_api.cpp
    drivers/hip_cards.cpp
    drivers/hip_search.cpp
    drivers/hip_variables.cpp
    drivers/radeon_system.cpp
    drivers/runtime_driver.cpp
    expert_costs.cpp
    expert_link.cpp
    expert_usage.cpp
    forward_pass.cpp
    gpu.cpp
    gpu_backend.cpp
    gpu_devices.cpp
    hosted_experts.cpp
    kernel_archive.cpp
    kernel_compiler.cpp
    kernel_images.cpp
    kernel_source.cpp
    local_kernels.cpp
    memory_map.cpp
    part_projector.cpp
    peer_check.cpp
    product_launches.cpp
    projector.cpp
    router.cpp
    step_inputs.cpp
    step_runner.cpp
    tuning.cpp
    tuning_file.cpp
    weight_upload.cpp
  USES ruddle_gpu_images ruddle_ops PkgConfig::xxhash PkgConfig::zstd)
if(WIN32)
  target_sources(ruddle_gpu PRIVATE drivers/windows/radeon_driver.cpp)
else()
  target_sources(ruddle_gpu PRIVATE drivers/posix/radeon_diagnosis.cpp drivers/posix/radeon_files.cpp)
endif()
