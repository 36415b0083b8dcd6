ruddle_library(convert
  SOURCES
    chat_metadata.cpp
    convert.cpp
    model_config.cpp
    sentence_piece_model.cpp
    source_matrix.cpp
    tensor_encoder.cpp
    tensor_plan.cpp
    token_table.cpp
    tokenizer_json.cpp
    tokenizer_metadata.cpp
  USES ruddle_models ruddle_text)
