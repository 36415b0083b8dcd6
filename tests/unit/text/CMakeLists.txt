ruddle_test(text SOURCES reply_test.cpp template_test.cpp tokenizer_test.cpp USES ruddle_text)

# For tests/python, which compares its output with transformers'.
add_executable(render_chat render_chat.cpp)
target_link_libraries(render_chat PRIVATE ruddle_text)
target_compile_options(render_chat PRIVATE -O0)
set_target_properties(render_chat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
