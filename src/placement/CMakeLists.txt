ruddle_library(placement
  SOURCES
    device_choice.cpp
    plan.cpp
  USES ruddle_cpu ruddle_gpu ruddle_reference)
