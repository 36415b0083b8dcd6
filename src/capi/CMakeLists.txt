add_library(libruddle SHARED functions.cpp local_model.cpp local_request.cpp)
target_include_directories(libruddle PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(libruddle PRIVATE ruddle_cli)
target_compile_definitions(libruddle PRIVATE RUDDLE_BUILDING_LIBRARY RUDDLE_VERSION="${PROJECT_VERSION}")
ruddle_use_headers(libruddle json)
ruddle_link_portably(libruddle)
set_target_properties(libruddle PROPERTIES OUTPUT_NAME ruddle EXPORT_NAME ruddle DEFINE_SYMBOL "" SOVERSION 0)
if(NOT WIN32)
  # Only the C API shows, so that the libraries inside can't meet a host's own, such as PyTorch's. It is never
  # unloaded, as GPU runtimes leave threads behind.
  target_link_options(libruddle PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                      LINKER:-z,nodelete LINKER:-z,defs)
endif()
