ruddle_library(formats
  SOURCES
    gguf.cpp
    gguf_header.cpp
    gguf_shards.cpp
    metadata.cpp
    tensor_types.cpp
  USES ruddle_quant)
