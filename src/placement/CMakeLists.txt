ruddle_library(placement
  SOURCES
    cache_choice.cpp
    device_choice.cpp
    device_group.cpp
    key_profile.cpp
    layer_dealer.cpp
    layer_split.cpp
    machine.cpp
    op_placer.cpp
    plan.cpp
    plan_drafts.cpp
    plan_summary.cpp
    self_test.cpp
    tuner.cpp
  USES ruddle_cpu ruddle_gpu ruddle_harness ruddle_reference ruddle_split)

ruddle_library(rules
  SOURCES
    rules/module_tree.cpp
    rules/rule_file.cpp
    rules/rule_reader.cpp
    rules/tensor_overrides.cpp
  USES ruddle_models yaml-cpp)
