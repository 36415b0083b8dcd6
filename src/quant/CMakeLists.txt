ruddle_library(quant
  SOURCES
    cache_codec.cpp
    cache_type.cpp
    quantize.cpp
    weight_type.cpp
  USES ruddle_base)
