ruddle_test(placement SOURCES hosting_test.cpp plan_test.cpp split_test.cpp USES ruddle_placement)
