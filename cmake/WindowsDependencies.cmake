# The targets of Dependencies.cmake for Windows, from the headers and sources that tools/windows-sources.sh gathers.
enable_language(C)
set(sources ${PROJECT_BINARY_DIR}/sources)
if(NOT EXISTS ${sources}/complete)
  message(FATAL_ERROR "The libraries' sources are missing from ${sources}. Run `make windows`.")
endif()
include_directories(SYSTEM ${sources}/include)
add_compile_definitions(_WIN32_WINNT=0x0A00 NOMINMAX WIN32_LEAN_AND_MEAN PCRE2_STATIC UTF8PROC_STATIC
                        YAML_CPP_STATIC_DEFINE XXH_INLINE_ALL)
add_link_options(-static)

foreach(name Boost::headers CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json PkgConfig::xxhash Threads::Threads)
  add_library(${name} INTERFACE IMPORTED)
endforeach()

# ruddle_build_library(name alias patterns...)
function(ruddle_build_library name alias)
  list(TRANSFORM ARGN PREPEND ${sources}/)
  file(GLOB files ${ARGN})
  add_library(${name} STATIC ${files})
  target_compile_options(${name} PRIVATE -w -O2)
  add_library(${alias} ALIAS ${name})
endfunction()

set(pcre2_parts auto_possess chartables compile config context error extuni find_bracket jit_compile match match_data
    newline ord2utf pattern_info script_run string_utils study tables ucd valid_utf xclass)
list(TRANSFORM pcre2_parts REPLACE ".+" "pcre2/src/pcre2_\\0.c")
ruddle_build_library(pcre2 PkgConfig::pcre2 ${pcre2_parts})
target_compile_definitions(pcre2 PRIVATE HAVE_CONFIG_H HAVE_MEMMOVE PCRE2_CODE_UNIT_WIDTH=8 SUPPORT_JIT SUPPORT_UNICODE)
ruddle_build_library(utf8proc PkgConfig::utf8proc utf8proc/utf8proc.c)
ruddle_build_library(yaml yaml-cpp yaml-cpp/src/*.cpp)
target_compile_options(yaml PRIVATE -O0)  # It reads a few lines, once.
ruddle_build_library(zstd PkgConfig::zstd libzstd/lib/common/*.c libzstd/lib/compress/*.c libzstd/lib/decompress/*.c)
target_compile_definitions(zstd PRIVATE ZSTD_DISABLE_ASM ZSTD_NO_INLINE ZSTD_NO_TRACE)
target_compile_options(zstd PRIVATE -UXXH_INLINE_ALL)

function(ruddle_link_portably target)
  target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src/base/fmt_library.cpp)
  # Linux's stack size, for which the parsers' limits on nesting are set.
  target_link_options(${target} PRIVATE LINKER:--stack,8388608)
endfunction()
