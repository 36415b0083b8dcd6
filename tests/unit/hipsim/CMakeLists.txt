# One target of each generation, and each kind of matrix unit.
set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels/kernels.cpp)
set(flags --target=amdgcn-amd-amdhsa -mcode-object-version=5 -nogpulib -ffreestanding -fconvergent-functions
    -ffp-contract=off -fvisibility=hidden -std=c++20 -O3)
add_custom_target(tidy-hipsim-kernels COMMAND clang-tidy-22 --quiet ${source} -- ${flags} -mcpu=gfx1201)
set(objects)
foreach(target gfx906 gfx90a gfx942 gfx950 gfx1031 gfx1100 gfx1151 gfx1201)
  add_custom_command(OUTPUT ${target}.co
    COMMAND ${CMAKE_CXX_COMPILER} ${flags} -mcpu=${target} -nostdlib ${source} -o ${target}.co
    DEPENDS kernels/kernels.cpp kernels/arguments.h kernels/expressions.h)
  list(APPEND objects ${target}.co)
endforeach()

ruddle_test(hipsim
  SOURCES hip_header_test.cpp kernel_test.cpp runtime_test.cpp ${objects}
  USES hipsim nlohmann_json::nlohmann_json)
target_compile_definitions(test_hipsim PRIVATE
  HIPSIM_TEST_OBJECTS="${CMAKE_CURRENT_BINARY_DIR}" HIPSIM_CHECK="$<TARGET_FILE:hipsim-check>")
set_target_properties(test_hipsim PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)  # Its flags are its own.
target_compile_options(test_hipsim PRIVATE -ffp-contract=off)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(test_hipsim PRIVATE -march=x86-64-v3)
endif()
add_dependencies(test_hipsim hipsim-check)
