ruddle_library(formats
  SOURCES
    gguf.cpp
    gguf_header.cpp
    gguf_shards.cpp
    gguf_writer.cpp
    json_value.cpp
    metadata.cpp
    metadata_json.cpp
    safetensors.cpp
    tensor_types.cpp
  USES ruddle_quant nlohmann_json::nlohmann_json)
