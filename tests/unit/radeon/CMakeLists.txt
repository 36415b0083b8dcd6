ruddle_test(radeon SOURCES hip_api_test.cpp USES ruddle_gpu)
