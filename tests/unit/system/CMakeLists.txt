ruddle_test(system
  SOURCES
    cpu_features_test.cpp
    system_test.cpp
  USES ruddle_base)
