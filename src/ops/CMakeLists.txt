ruddle_library(ops
  SOURCES
    backend.cpp
    program.cpp
  USES ruddle_quant)
