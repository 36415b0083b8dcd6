ruddle_library(store
  SOURCES
    checksum.cpp
    conversion_cache.cpp
    folders.cpp
    go_template.cpp
    http.cpp
    hub_client.cpp
    hub_selection.cpp
    hub_store.cpp
    hugging_face_cache.cpp
    inventory.cpp
    manifest.cpp
    model_headers.cpp
    model_presets.cpp
    ollama_store.cpp
    removal.cpp
    resolve.cpp
  USES ruddle_convert)
set_source_files_properties(http.cpp PROPERTIES COMPILE_DEFINITIONS RUDDLE_VERSION="${PROJECT_VERSION}")
