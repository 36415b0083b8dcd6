ruddle_test(quant SOURCES cache_codec_test.cpp half_test.cpp quantize_test.cpp USES ruddle_quant)
