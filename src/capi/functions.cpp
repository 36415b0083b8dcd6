// The functions of ruddle.h: they check their arguments, and turn exceptions into statuses.
#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "capi/local_model.h"
#include "cli/command_line.h"
#include "cli/program.h"

using namespace ruddle;
using capi::Failure;
using server::Json;

struct ruddle_model {
  capi::LocalModel local;
  std::string device;
  std::string path;
};

struct ruddle_request {
  std::shared_ptr<capi::LocalRequest> local;
  bool has_text = false;
  std::mutex mutex;  // For the last event's strings.
  std::string json;
  std::string text;
};

namespace {

// A buffer, as a thread's own string would need a destructor in a library that may be unloaded first.
thread_local char last_error[2048];

ruddle_status failed(ruddle_status status, std::string_view message) {
  last_error[message.copy(last_error, sizeof last_error - 1)] = '\0';
  return status;
}

template <class Work>
ruddle_status guarded(const Work& work) noexcept {
  try {
    return work();
  } catch (const Failure& failure) {
    return failed(failure.status(), failure.what());
  } catch (const cli::UsageError& error) {
    return failed(RUDDLE_ERROR_INVALID, error.what());
  } catch (const cli::HelpShown&) {
    return failed(RUDDLE_ERROR_INVALID, "--help loads no model");
  } catch (const std::bad_alloc&) {
    return failed(RUDDLE_ERROR_NO_MEMORY, "out of memory; use a smaller model or context");
  } catch (const std::exception& error) {
    return failed(RUDDLE_ERROR_FAILED, error.what());
  }
}

void require(bool condition, const std::string& otherwise) {
  if (!condition) throw Failure(RUDDLE_ERROR_INVALID, otherwise);
}

template <class T>
T* given(T* pointer, const char* name) {
  require(pointer != nullptr, fmt::format("{} is NULL", name));
  return pointer;
}

template <class Struct>
size_t size_of(const Struct* theirs) {
  constexpr size_t kAbsurd = 4096;
  require(theirs->size >= sizeof theirs->size && theirs->size < kAbsurd,
          "a struct's size isn't set; set it to its sizeof");
  return theirs->size;
}

// Fields that the caller's version lacks are zero. Those that this one lacks must be.
template <class Struct>
Struct read_struct(const Struct* theirs) {
  Struct own = {};
  if (theirs == nullptr) return own;
  const std::string_view bytes(reinterpret_cast<const char*>(theirs), size_of(theirs));
  require(bytes.find_first_not_of('\0', sizeof own) == std::string_view::npos,
          "an option is newer than this library, " RUDDLE_VERSION);
  bytes.copy(reinterpret_cast<char*>(&own), sizeof own);
  return own;
}

template <class Struct>
void write_struct(Struct own, Struct* theirs) {
  own.size = size_of(theirs);
  std::memset(theirs, 0, own.size);
  std::memcpy(theirs, &own, std::min(own.size, sizeof own));
}

template <class Items, class Item>
ruddle_status write_items(const Items& items, Item* buffer, size_t capacity, size_t* count) {
  *given(count, "count") = items.size();
  if (items.size() > capacity)
    throw Failure(RUDDLE_ERROR_NO_ROOM,
                  fmt::format("the result has {} items, and the buffer holds {}", items.size(), capacity));
  if (!items.empty()) std::ranges::copy(items, given(buffer, "the buffer"));
  return RUDDLE_OK;
}

std::vector<std::string> arguments_for(const char* name, const ruddle_model_options& options) {
  require(*name != '\0', "the model's name is empty");
  std::vector<std::string> arguments = {fmt::format("--model={}", name)};
  if (options.device != nullptr) arguments.insert(arguments.end(), {"--device", options.device});
  if (options.context != 0) arguments.push_back(fmt::format("--ctx-size={}", options.context));
  if (options.threads != 0) arguments.push_back(fmt::format("--threads={}", options.threads));
  for (size_t i = 0; i < options.flag_count; ++i)
    arguments.emplace_back(given(given(options.flags, "flags")[i], "a flag"));
  return arguments;
}

std::string body_for(const char* prompt, const ruddle_generate_options& options) {
  Json body = Json::object();
  if (options.fields != nullptr) body = server::Field::parse(options.fields).json();
  require(body.is_object(), "fields is not a JSON object");
  body["stream"] = true;
  if (options.max_tokens != 0) body["max_tokens"] = options.max_tokens;
  if (options.raw != 0) {
    require(options.system_prompt == nullptr, "a raw prompt has no system prompt");
    body["prompt"] = prompt;
  } else {
    if (options.system_prompt != nullptr)
      body["messages"].push_back({{"role", "system"}, {"content", options.system_prompt}});
    body["messages"].push_back({{"role", "user"}, {"content", prompt}});
  }
  return body.dump();
}

std::string text_of(const std::string& json) {
  Json choices = Json::parse(json)["choices"];
  if (choices.empty()) return "";
  const Json text = choices[0].contains("text") ? choices[0]["text"] : choices[0]["delta"]["content"];
  return text.is_string() ? text.get<std::string>() : "";
}

}  // namespace

const char* ruddle_version() { return RUDDLE_VERSION; }

const char* ruddle_last_error() { return last_error; }

void ruddle_set_log(ruddle_log_level least, ruddle_log_callback callback, void* user) {
  set_log_level(static_cast<LogLevel>(least));
  const auto sink = [=](LogLevel level, std::string_view line) {
    callback(static_cast<ruddle_log_level>(level), std::string(line).c_str(), user);
  };
  set_log_sink(callback != nullptr ? LogSink(sink) : nullptr);
}

ruddle_status ruddle_model_open(const char* name, const ruddle_model_options* options, ruddle_model** model) {
  return guarded([&] {
    *given(model, "model") = nullptr;
    std::unique_ptr<ruddle_model> opened(
        new ruddle_model{capi::LocalModel(arguments_for(given(name, "name"), read_struct(options)))});
    opened->local.use([&](const server::ServedModel& served) {
      opened->device = served.device->info().id;
      opened->path = served.options.path;
    });
    *model = opened.release();
    return RUDDLE_OK;
  });
}

void ruddle_model_close(ruddle_model* model) {
  if (model != nullptr) model->local.close();
}

void ruddle_model_free(ruddle_model* model) { delete model; }

ruddle_status ruddle_model_get_info(ruddle_model* model, ruddle_model_info* info) {
  return guarded([&] {
    given(model, "model")->local.use([&](const server::ServedModel& served) {
      const Vocabulary& vocabulary = served.tokenizer.vocabulary();
      write_struct({.device = model->device.c_str(),
                    .path = model->path.c_str(),
                    .context = served.engine.plan().context,
                    .vocabulary_size = vocabulary.size(),
                    .bos_token = vocabulary.bos.value_or(-1),
                    .eos_token = vocabulary.eos.value_or(-1)},
                   given(info, "info"));
    });
    return RUDDLE_OK;
  });
}

ruddle_status ruddle_tokenize(ruddle_model* model, const char* text, size_t text_size, uint32_t flags,
                              int32_t* tokens, size_t capacity, size_t* count) {
  return guarded([&] {
    const std::string_view input(text_size == 0 ? "" : given(text, "text"), text_size);
    const EncodeOptions options = {.add_bos = (flags & RUDDLE_TOKENS_BOS) != 0,
                                   .parse_control = (flags & RUDDLE_TOKENS_CONTROL) != 0};
    return given(model, "model")->local.use([&](const server::ServedModel& served) {
      return write_items(served.tokenizer.encode(input, options), tokens, capacity, count);
    });
  });
}

ruddle_status ruddle_detokenize(ruddle_model* model, const int32_t* tokens, size_t token_count,
                                uint32_t flags, char* bytes, size_t capacity, size_t* count) {
  return guarded([&] {
    return given(model, "model")->local.use([&](const server::ServedModel& served) {
      const int size = served.tokenizer.vocabulary().size();
      std::string text;
      for (const int32_t token :
           std::span(token_count == 0 ? nullptr : given(tokens, "tokens"), token_count)) {
        if (token < 0 || token >= size)
          throw Failure(RUDDLE_ERROR_INVALID, fmt::format("token {} is not from 0 to {}", token, size - 1));
        text += served.tokenizer.bytes(token, (flags & RUDDLE_TOKENS_CONTROL) != 0);
      }
      return write_items(text, bytes, capacity, count);
    });
  });
}

ruddle_status ruddle_generate(ruddle_model* model, const char* prompt, const ruddle_generate_options* options,
                              ruddle_request** request) {
  return guarded([&] {
    *given(request, "request") = nullptr;
    const ruddle_generate_options own = read_struct(options);
    std::string body;
    try {
      body = body_for(given(prompt, "prompt"), own);
    } catch (const server::ApiError& error) {
      throw Failure(RUDDLE_ERROR_INVALID, fmt::format("fields: {}", error.what()));
    } catch (const Json::type_error& error) {
      throw Failure(RUDDLE_ERROR_INVALID,
                    fmt::format("a prompt isn't UTF-8, or fields has the wrong types: {}", error.what()));
    }
    *request = new ruddle_request{
        given(model, "model")
            ->local.start(own.raw != 0 ? "/v1/completions" : "/v1/chat/completions", std::move(body)),
        true};
    return RUDDLE_OK;
  });
}

ruddle_status ruddle_request_start(ruddle_model* model, const char* route, const char* json,
                                   ruddle_request** request) {
  return guarded([&] {
    *given(request, "request") = nullptr;
    std::optional<std::string> body;
    if (json != nullptr) body = json;
    *request = new ruddle_request{given(model, "model")->local.start(given(route, "route"), std::move(body))};
    return RUDDLE_OK;
  });
}

ruddle_status ruddle_request_next(ruddle_request* request, int32_t timeout_ms, ruddle_event* event) {
  return guarded([&] {
    size_of(given(event, "event"));  // Before an event is taken and lost.
    std::optional<std::chrono::milliseconds> timeout;
    if (timeout_ms >= 0) timeout.emplace(timeout_ms);
    std::string json;
    const ruddle_status status = given(request, "request")->local->next(timeout, json);
    if (status != RUDDLE_OK) return status;
    const std::scoped_lock lock(request->mutex);
    request->json = std::move(json);
    if (request->has_text) request->text = text_of(request->json);
    write_struct(
        {.json = request->json.c_str(), .text = request->text.c_str(), .text_size = request->text.size()},
        event);
    return status;
  });
}

void ruddle_request_cancel(ruddle_request* request) {
  if (request != nullptr) request->local->stop({RUDDLE_ERROR_CANCELLED, "the request was cancelled"});
}

void ruddle_request_free(ruddle_request* request) {
  ruddle_request_cancel(request);
  delete request;
}

int ruddle_main(int count, const char* const* arguments) {
  return cli::run_command_line({arguments, arguments + std::max(count, 0)});
}
