# hipsim, a stand-in HIP runtime for tests (docs/hipsim.md). It is never installed.
find_library(HIPSIM_LLVM_LIBRARY NAMES LLVM-22 libLLVM.so.22.1 LLVM
  HINTS /usr/lib/llvm-22/lib /usr/lib64/llvm22/lib64 REQUIRED
  DOC "LLVM's shared library, whose AMDGPU disassembler hipsim uses")

add_library(hipsim_core OBJECT
  isa/assembly.cpp
  isa/compare_ops.cpp
  isa/control_ops.cpp
  isa/cross_lane_ops.cpp
  isa/disassembler.cpp
  isa/dpp.cpp
  isa/float_ops.cpp
  isa/integer_ops.cpp
  isa/lds_ops.cpp
  isa/matrix_ops.cpp
  isa/memory_ops.cpp
  isa/operation.cpp
  isa/scalar_ops.cpp
  isa/transfer.cpp
  isa/vector_decoder.cpp
  isa/vector_instruction.cpp
  machine/code_object.cpp
  machine/device_memory.cpp
  machine/global_access.cpp
  machine/kernel.cpp
  machine/launch.cpp
  machine/lds.cpp
  machine/target.cpp)
target_include_directories(hipsim_core PUBLIC .)
target_link_libraries(hipsim_core PUBLIC ruddle_base PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(isa/disassembler.cpp PROPERTIES
  COMPILE_DEFINITIONS HIPSIM_LLVM_LIBRARY="${HIPSIM_LLVM_LIBRARY}")
# Registers are read as many types, and a product must not be fused unless its instruction fuses it.
target_compile_options(hipsim_core PUBLIC -fvisibility=hidden
  PRIVATE -fno-strict-aliasing -ffp-contract=off -fno-math-errno -Wno-pass-failed -Wno-psabi)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(hipsim_core PRIVATE -march=x86-64-v3)
endif()
target_precompile_headers(hipsim_core PRIVATE ${RUDDLE_COMMON_HEADERS})

add_library(hipsim SHARED
  runtime/cards.cpp
  runtime/device_api.cpp
  runtime/kernel_api.cpp
  runtime/memory_api.cpp
  runtime/pinned_memory.cpp
  runtime/report.cpp
  runtime/runtime.cpp
  runtime/stream.cpp
  runtime/stream_api.cpp)
target_link_libraries(hipsim PRIVATE hipsim_core nlohmann_json::nlohmann_json)
target_precompile_headers(hipsim PRIVATE ${RUDDLE_COMMON_HEADERS})
target_link_options(hipsim PRIVATE LINKER:--exclude-libs,ALL)

# Lets a Windows program under Wine reach hipsim; see wine/bridge.cpp.
add_library(hipsim_wine SHARED wine/preload.cpp)
target_compile_definitions(hipsim_wine PRIVATE HIPSIM_LIBRARY="$<TARGET_FILE:hipsim>")
target_link_libraries(hipsim_wine PRIVATE ${CMAKE_DL_LIBS})

add_executable(hipsim-check check.cpp)
target_link_libraries(hipsim-check PRIVATE hipsim_core)
