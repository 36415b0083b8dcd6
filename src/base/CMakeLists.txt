ruddle_library(base
  SOURCES
    environment.cpp
    error.cpp
    log.cpp
    units.cpp
  USES fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
