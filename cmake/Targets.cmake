# ruddle_library(name [JSON] SOURCES ... [USES ...]) makes the static library ruddle_<name>. JSON precompiles
# nlohmann's header too.
function(ruddle_library name)
  cmake_parse_arguments(ARG "JSON" "" "SOURCES;USES" ${ARGN})
  add_library(ruddle_${name} STATIC ${ARG_SOURCES})
  target_include_directories(ruddle_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(ruddle_${name} PUBLIC ${ARG_USES})
  if(ARG_JSON)
    ruddle_use_headers(ruddle_${name} json)
  else()
    ruddle_use_headers(ruddle_${name} common)
  endif()
endfunction()

# ruddle_test(name SOURCES ... [USES ...]) makes the GoogleTest program test_<name>, one ctest entry.
function(ruddle_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(test_${name} ${ARG_SOURCES})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE ${ARG_USES} GTest::gmock GTest::gtest_main rapidcheck)
  # Tests spend their time in the libraries; optimizing their own macros only slows the build.
  target_compile_options(test_${name} PRIVATE -O0)
  ruddle_use_headers(test_${name} test)
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()
