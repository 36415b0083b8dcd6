ruddle_library(models
  SOURCES
    decoder.cpp
    deepseek2.cpp
    experts.cpp
    hyperparameters.cpp
    latent_attention.cpp
    llama.cpp
    model.cpp
    qwen2.cpp
    qwen3.cpp
    recorder.cpp
    registry.cpp
    rope.cpp
    weights.cpp
  USES ruddle_formats ruddle_ops)
