ruddle_test(store SOURCES hub_selection_test.cpp USES ruddle_store)
