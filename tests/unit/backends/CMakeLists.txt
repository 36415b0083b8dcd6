ruddle_test(backends
  SOURCES
    compressed_cache_test.cpp
    cpu_test.cpp
    expert_host_test.cpp
    harness_test.cpp
    reference_test.cpp
  USES ruddle_cpu ruddle_harness)

if(TARGET ruddle_cpu_avx2)
  ruddle_amx_kernel(emulated_amx -include ${CMAKE_CURRENT_SOURCE_DIR}/emulated_tiles.h)
  ruddle_library(emulated_tiles SOURCES emulated_tiles.cpp USES ruddle_base)
  target_include_directories(ruddle_emulated_tiles PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_sources(test_backends PRIVATE amx_test.cpp)
  target_link_libraries(test_backends PRIVATE ruddle_cpu_emulated_amx ruddle_emulated_tiles)

  add_test(NAME cpu_kernels_share_no_code
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
            "-DOBJECTS=$<TARGET_OBJECTS:ruddle_cpu_avx2>;$<TARGET_OBJECTS:ruddle_cpu_avx512_vnni>;$<TARGET_OBJECTS:ruddle_cpu_amx>"
            -P ${CMAKE_CURRENT_SOURCE_DIR}/check_kernel_symbols.cmake)
endif()
