ruddle_library(host
  SOURCES
    host_backend.cpp
    host_bandwidth.cpp
    host_cache.cpp
    token_scores.cpp
  USES ruddle_ops)
