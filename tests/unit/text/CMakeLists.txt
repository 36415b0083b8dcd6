ruddle_test(text
  SOURCES grammar_test.cpp reply_test.cpp scale_test.cpp template_test.cpp tokenizer_test.cpp
  USES ruddle_text)

# For tests/python, which compares its output with transformers'.
ruddle_test_program(render_chat render_chat.cpp ruddle_text)
target_compile_options(render_chat PRIVATE -O0)

# For tests/python, which checks its output with a validator of JSON schemas.
ruddle_test_program(follow_grammar follow_grammar.cpp ruddle_text GTest::gmock)
target_include_directories(follow_grammar PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(follow_grammar PRIVATE -O1)
