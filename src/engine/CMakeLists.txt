ruddle_library(engine
  SOURCES
    engine.cpp
    reasoning_counter.cpp
    reply.cpp
    reply_text.cpp
    reply_writer.cpp
    request.cpp
    scheduler.cpp
    sequence.cpp
  USES ruddle_cache ruddle_placement ruddle_text)
