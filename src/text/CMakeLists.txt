ruddle_library(text
  SOURCES
    byte_pair_codec.cpp
    detokenizer.cpp
    marked_text.cpp
    pre_tokenizer.cpp
    sentence_piece_codec.cpp
    stop_matcher.cpp
    string_index.cpp
    tokenizer.cpp
    unicode.cpp
    vocabulary.cpp
    word_splitter.cpp
  USES ruddle_base ruddle_formats nlohmann_json::nlohmann_json PkgConfig::pcre2 PkgConfig::utf8proc PkgConfig::xxhash)
