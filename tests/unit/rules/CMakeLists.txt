ruddle_test(rules SOURCES rule_file_test.cpp tensor_overrides_test.cpp USES ruddle_rules)
