ruddle_library(ops
  SOURCES
    program.cpp
  USES ruddle_quant)
