ruddle_library(cli JSON
  SOURCES
    bench_command.cpp
    bench_report.cpp
    bench_runner.cpp
    bench_server_client.cpp
    bench_server_command.cpp
    bench_server_report.cpp
    build_kernels_command.cpp
    chat_flags.cpp
    chat_loop.cpp
    command_line.cpp
    conversation.cpp
    convert_command.cpp
    doctor_command.cpp
    doctor_report.cpp
    draft_planner.cpp
    encoding_flags.cpp
    grammar_flags.cpp
    http_flags.cpp
    imatrix_command.cpp
    inspect_command.cpp
    model_catalog.cpp
    model_flags.cpp
    passkey_command.cpp
    perplexity_caches.cpp
    perplexity_chunks.cpp
    perplexity_command.cpp
    placement_flags.cpp
    plan_command.cpp
    prediction_quality.cpp
    preset_file.cpp
    program.cpp
    quantize_command.cpp
    rank_role.cpp
    reference_logits.cpp
    run_command.cpp
    sampling_flags.cpp
    serve_command.cpp
    serving_flags.cpp
    shared_placement.cpp
    speculation_flags.cpp
    store_commands.cpp
    tokenize_command.cpp
    tune_command.cpp
    verification.cpp
  USES CLI11::CLI11 nlohmann_json::nlohmann_json ruddle_cluster ruddle_engine ruddle_models ruddle_rules ruddle_server ruddle_store)
set_source_files_properties(doctor_report.cpp program.cpp PROPERTIES
  COMPILE_DEFINITIONS RUDDLE_VERSION="${PROJECT_VERSION}")
# These run once; optimizing CLI11 and JSON for them would only slow the build.
set_source_files_properties(
  bench_report.cpp bench_server_command.cpp bench_server_report.cpp command_line.cpp doctor_report.cpp plan_command.cpp
  store_commands.cpp
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(ruddle main.cpp)
target_link_libraries(ruddle PRIVATE ruddle_cli)
ruddle_use_headers(ruddle common)
ruddle_link_portably(ruddle)
