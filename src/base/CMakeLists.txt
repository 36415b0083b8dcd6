ruddle_library(base
  SOURCES
    cpu_count.cpp
    cpu_features.cpp
    environment.cpp
    error.cpp
    file.cpp
    log.cpp
    shared_library.cpp
    mapped_file.cpp
    process.cpp
    progress.cpp
    system_files.cpp
    system_memory.cpp
    terminal.cpp
    thread_pool.cpp
    units.cpp
  USES fmt::fmt PkgConfig::edit Threads::Threads ${CMAKE_DL_LIBS})
