ruddle_library(quant
  SOURCES
    quantize.cpp
    weight_type.cpp
  USES ruddle_base)
