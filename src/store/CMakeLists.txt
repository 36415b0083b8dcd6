ruddle_library(store
  SOURCES
    checksum.cpp
    conversion_cache.cpp
    http.cpp
    hub_client.cpp
    hub_selection.cpp
    hub_store.cpp
    manifest.cpp
    model_headers.cpp
    resolve.cpp
  USES ruddle_convert CURL::libcurl OpenSSL::Crypto)
set_source_files_properties(http.cpp PROPERTIES COMPILE_DEFINITIONS RUDDLE_VERSION="${PROJECT_VERSION}")
