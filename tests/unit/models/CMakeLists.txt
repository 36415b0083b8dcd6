ruddle_test(models SOURCES model_test.cpp USES ruddle_models)

# For tests/python, which compares its output with torch's.
ruddle_test_program(draft_logits draft_logits.cpp ruddle_models ruddle_cpu ruddle_reference)
target_compile_options(draft_logits PRIVATE -O0)
