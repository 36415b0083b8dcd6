# Parsing the same library headers in every file would take half of clang-tidy's time, and slow the build.
# -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON turns this off, which shows a missing #include.
set(RUDDLE_COMMON_HEADERS
    <algorithm> <array> <atomic> <charconv> <chrono> <cmath> <condition_variable> <deque> <functional> <map> <memory>
    <mutex> <numeric> <optional> <set> <span> <string> <thread> <unordered_map> <variant> <vector> <fmt/format.h>)

# Makes the target ruddle_<name>_headers. Only targets with the same code-generation flags can reuse it.
function(ruddle_header_set name)
  cmake_parse_arguments(ARG "" "" "HEADERS;USES;FLAGS" ${ARGN})
  set(target ruddle_${name}_headers)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cpp)
  target_precompile_headers(${target} PRIVATE ${RUDDLE_COMMON_HEADERS} ${ARG_HEADERS})
  target_link_libraries(${target} PRIVATE fmt::fmt ${ARG_USES})
  # Without a timestamp, ccache can reuse what was compiled against an equal header.
  target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp" ${ARG_FLAGS})
endfunction()

# Libraries are built with -fPIC and programs with -fPIE, and a header set serves only one of the two.
function(ruddle_use_headers target name)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE $<$<NOT:$<PLATFORM_ID:Windows>>:-fPIC>)
  target_link_libraries(${target} PRIVATE fmt::fmt)
  target_precompile_headers(${target} REUSE_FROM ruddle_${name}_headers)
endfunction()

ruddle_header_set(common)
ruddle_header_set(json HEADERS <nlohmann/json.hpp> USES nlohmann_json::nlohmann_json)
if(RUDDLE_TESTS AND NOT WIN32)
  ruddle_header_set(test HEADERS <gmock/gmock.h> <rapidcheck.h> USES GTest::gmock rapidcheck FLAGS -O0)
endif()
