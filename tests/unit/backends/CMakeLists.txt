ruddle_test(backends
  SOURCES
    compressed_cache_test.cpp
    cpu_test.cpp
    expert_host_test.cpp
    harness_test.cpp
    reference_test.cpp
  USES ruddle_cpu ruddle_harness)

if(TARGET ruddle_cpu_avx2)
  add_test(NAME cpu_kernels_share_no_code
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
            "-DOBJECTS=$<TARGET_OBJECTS:ruddle_cpu_avx2>;$<TARGET_OBJECTS:ruddle_cpu_avx512_vnni>"
            -P ${CMAKE_CURRENT_SOURCE_DIR}/check_kernel_symbols.cmake)
endif()
