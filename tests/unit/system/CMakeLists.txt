ruddle_test(system
  SOURCES
    system_test.cpp
  USES ruddle_base)
