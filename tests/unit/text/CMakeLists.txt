ruddle_test(text SOURCES grammar_test.cpp reply_test.cpp template_test.cpp tokenizer_test.cpp USES ruddle_text)

# For tests/python, which compares its output with transformers'.
add_executable(render_chat render_chat.cpp)
target_link_libraries(render_chat PRIVATE ruddle_text)
target_compile_options(render_chat PRIVATE -O0)
set_target_properties(render_chat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# For tests/python, which checks its output with a validator of JSON schemas.
add_executable(follow_grammar follow_grammar.cpp)
target_include_directories(follow_grammar PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(follow_grammar PRIVATE ruddle_text GTest::gmock)
target_compile_options(follow_grammar PRIVATE -O1)
set_target_properties(follow_grammar PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
