ruddle_library(quant
  SOURCES
    cache_codec.cpp
    cache_type.cpp
    fitted_blocks.cpp
    quantize.cpp
    weight_type.cpp
  USES ruddle_base)
# Vectors are passed only to inlined functions. A fused product would make the bytes depend on the processor.
set_source_files_properties(fitted_blocks.cpp PROPERTIES
  COMPILE_OPTIONS "-Wno-psabi;-ffp-contract=off;-fno-math-errno" SKIP_PRECOMPILE_HEADERS ON)
