ruddle_library(split
  SOURCES
    program_split.cpp
    split_backend.cpp
  USES ruddle_ops)
