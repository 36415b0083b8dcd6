ruddle_library(base
  SOURCES
    cpu_count.cpp
    cpu_features.cpp
    error.cpp
    file.cpp
    log.cpp
    mapped_file.cpp
    percent_encoding.cpp
    printable.cpp
    progress.cpp
    strings.cpp
    system_files.cpp
    system_memory.cpp
    terminal.cpp
    thread_pool.cpp
    units.cpp
  USES fmt::fmt Threads::Threads)

# Each system has a folder, with a file for each header that it implements.
set(own environment.cpp file.cpp http_client.cpp process.cpp secure_hash.cpp shared_library.cpp system.cpp terminal.cpp
    virtual_memory.cpp)
if(WIN32)
  list(APPEND own win32.cpp)
  list(TRANSFORM own PREPEND windows/)
  target_link_libraries(ruddle_base PUBLIC bcrypt mswsock winhttp ws2_32)
else()
  list(APPEND own isolated_call.cpp numa.cpp static_libraries.cpp system_memory.cpp)
  list(TRANSFORM own PREPEND posix/)
  target_include_directories(ruddle_base SYSTEM PRIVATE ${CURL_INCLUDE_DIRS} ${edit_INCLUDE_DIRS})
  target_link_libraries(ruddle_base PRIVATE OpenSSL::Crypto ${CMAKE_DL_LIBS})
endif()
target_sources(ruddle_base PRIVATE ${own})
