cmake_minimum_required(VERSION 3.25)
project(ruddle VERSION 0.1.0 LANGUAGES CXX)

option(RUDDLE_TESTS "Build the tests and test tools" ON)
set(RUDDLE_GPU "all" CACHE STRING "GPU targets to embed: all, auto, off, or a list such as gfx1100;sm_80")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)

include(cmake/CompilerCache.cmake)
include(cmake/Dependencies.cmake)
include(cmake/PrecompiledHeaders.cmake)
include(cmake/Targets.cmake)

# In layer order: a folder includes only those before it.
foreach(layer base quant formats text ops models backends placement cache engine convert store server cli)
  add_subdirectory(src/${layer})
endforeach()

if(RUDDLE_TESTS)
  enable_testing()
  add_subdirectory(tools/hipsim)
  add_subdirectory(tests)
endif()
