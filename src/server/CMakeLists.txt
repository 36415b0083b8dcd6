include(${PROJECT_SOURCE_DIR}/cmake/PageFiles.cmake)
ruddle_embed_page(page_files)

ruddle_library(server JSON
  SOURCES
    access.cpp
    anthropic_fields.cpp
    anthropic_routes.cpp
    chat_fields.cpp
    chat_generation.cpp
    chat_parts.cpp
    chat_routes.cpp
    completion_logprobs.cpp
    completion_routes.cpp
    content_blocks.cpp
    embedding_routes.cpp
    embeddings.cpp
    exchange.cpp
    field.cpp
    generation.cpp
    generation_request.cpp
    http.cpp
    http_connection.cpp
    http_parser.cpp
    http_server.cpp
    json_text.cpp
    llama_routes.cpp
    model_details.cpp
    model_names.cpp
    model_pool.cpp
    model_routes.cpp
    ollama_fields.cpp
    ollama_model_routes.cpp
    ollama_reply.cpp
    ollama_routes.cpp
    outbox.cpp
    output_format.cpp
    page_routes.cpp
    ${page_files}
    prompts.cpp
    residency.cpp
    response_store.cpp
    responses_fields.cpp
    responses_routes.cpp
    responses_tools.cpp
    responses_writer.cpp
    router.cpp
    routes.cpp
    served_model.cpp
    served_models.cpp
    single_model.cpp
    status_routes.cpp
    url.cpp
  USES ruddle_engine ruddle_models Boost::headers nlohmann_json::nlohmann_json)
set_source_files_properties(generation.cpp llama_routes.cpp ollama_model_routes.cpp PROPERTIES
  COMPILE_DEFINITIONS RUDDLE_VERSION="${PROJECT_VERSION}")
