ruddle_test(quant SOURCES half_test.cpp USES ruddle_quant)
