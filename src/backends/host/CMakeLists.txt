ruddle_library(host
  SOURCES
    host_backend.cpp
    host_bandwidth.cpp
  USES ruddle_ops)
