ruddle_library(quant
  SOURCES
    weight_type.cpp
  USES ruddle_base)
