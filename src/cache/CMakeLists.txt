ruddle_library(cache
  SOURCES
    page_pool.cpp
    prefix_cache.cpp
  USES ruddle_ops)
