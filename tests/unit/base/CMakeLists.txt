ruddle_test(base
  SOURCES
    cpu_features_test.cpp
    file_test.cpp
    strings_test.cpp
    system_test.cpp
  USES ruddle_base)
