ruddle_library(engine
  SOURCES
    engine.cpp
    reply.cpp
    reply_text.cpp
    request.cpp
    scheduler.cpp
    sequence.cpp
  USES ruddle_cache ruddle_placement ruddle_text)
