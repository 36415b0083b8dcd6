ruddle_library(convert
  SOURCES
    chat_metadata.cpp
    convert.cpp
    encoding.cpp
    importance.cpp
    importance_collector.cpp
    model_config.cpp
    quantize_file.cpp
    sentence_piece_model.cpp
    source_matrix.cpp
    tensor_encoder.cpp
    tensor_plan.cpp
    token_table.cpp
    tokenizer_json.cpp
    tokenizer_metadata.cpp
    type_mix.cpp
  USES ruddle_models ruddle_placement ruddle_text)
