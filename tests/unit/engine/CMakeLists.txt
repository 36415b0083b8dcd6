ruddle_test(engine
  SOURCES
    checkpoint_test.cpp
    engine_test.cpp
    prefix_store_test.cpp
    real_backend_test.cpp
    scale_test.cpp
    scheduler_test.cpp
    speculation_test.cpp
  USES ruddle_engine)
