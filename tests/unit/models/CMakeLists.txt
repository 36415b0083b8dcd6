ruddle_test(models SOURCES model_test.cpp USES ruddle_models)
