ruddle_test(engine
  SOURCES
    engine_test.cpp
    placement_test.cpp
    scheduler_test.cpp
  USES ruddle_engine)
