add_executable(ruddle
  command_line.cpp
  main.cpp
)
target_link_libraries(ruddle PRIVATE
  CLI11::CLI11
  nlohmann_json::nlohmann_json
  ruddle_base
)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS RUDDLE_VERSION="${PROJECT_VERSION}")
# Parsing runs once; optimizing CLI11 would only slow the build.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

include(GNUInstallDirs)
install(TARGETS ruddle)
