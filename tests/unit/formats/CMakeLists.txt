ruddle_test(formats
  SOURCES
    file_test.cpp
    gguf_test.cpp
    safetensors_test.cpp
  USES ruddle_formats)
