ruddle_test(formats
  SOURCES
    gguf_test.cpp
    safetensors_test.cpp
  USES ruddle_formats)
