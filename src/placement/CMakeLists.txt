ruddle_library(placement
  SOURCES
    cache_choice.cpp
    device_choice.cpp
    key_profile.cpp
    plan.cpp
    self_test.cpp
  USES ruddle_cpu ruddle_gpu ruddle_harness ruddle_reference)

ruddle_library(rules
  SOURCES
    device_number.cpp
    module_tree.cpp
    name_pattern.cpp
    rule_file.cpp
    rule_reader.cpp
    tensor_overrides.cpp
  USES ruddle_models PkgConfig::pcre2 yaml-cpp)
