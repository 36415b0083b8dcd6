ruddle_library(models
  SOURCES
    decoder.cpp
    hyperparameters.cpp
    llama.cpp
    model.cpp
    qwen2.cpp
    qwen3.cpp
    registry.cpp
    rope.cpp
    weights.cpp
  USES ruddle_formats ruddle_ops)
