ruddle_library(harness
  SOURCES
    attention_checks.cpp
    attention_program.cpp
    block_checks.cpp
    cache_checks.cpp
    comparison.cpp
    expert_checks.cpp
    harness.cpp
    head_checks.cpp
    hybrid_model.cpp
    model_checks.cpp
    page_tables.cpp
    projection_checks.cpp
    random_data.cpp
    random_delta_net.cpp
    row_checks.cpp
    sampling_checks.cpp
    state_checks.cpp
    state_script.cpp
    state_timings.cpp
    stopwatch.cpp
    stream_checks.cpp
    timed_layers.cpp
    timing.cpp
  USES ruddle_reference)

if(NOT WIN32)
  add_executable(ruddle-ops ops_main.cpp)
  target_link_libraries(ruddle-ops PRIVATE ruddle_cpu ruddle_gpu ruddle_harness)
  target_compile_options(ruddle-ops PRIVATE -O0)  # It only parses flags, and CLI11 is slow to optimize.
endif()
