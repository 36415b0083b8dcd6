ruddle_library(placement
  SOURCES
    device_choice.cpp
    plan.cpp
  USES ruddle_cpu ruddle_reference)
if(TARGET ruddle_gpu)
  target_link_libraries(ruddle_placement PUBLIC ruddle_gpu)
else()
  target_sources(ruddle_placement PRIVATE no_gpu.cpp)
endif()
