ruddle_library(placement
  SOURCES
    cache_choice.cpp
    device_choice.cpp
    key_profile.cpp
    plan.cpp
    self_test.cpp
  USES ruddle_cpu ruddle_gpu ruddle_harness ruddle_reference)
