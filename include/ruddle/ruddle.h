/* Ruddle's C API. docs/c-api.md is the guide.
 *
 * Any thread may call any function, and several may use one handle at once. Only the *_free functions must
 * come after every other call on their handle. Strings and paths are UTF-8.
 *
 * Each struct starts with its own size, which the caller sets, and zero is every field's default:
 *
 *   ruddle_model_options options = {sizeof options};
 *
 * Later versions only append fields, so programs and libraries of different ages work together. */
#ifndef RUDDLE_RUDDLE_H
#define RUDDLE_RUDDLE_H

#include <stddef.h>
#include <stdint.h>

#if defined(_WIN32) && defined(RUDDLE_BUILDING_LIBRARY)
#define RUDDLE_API __declspec(dllexport)
#elif defined(_WIN32)
#define RUDDLE_API __declspec(dllimport)
#else
#define RUDDLE_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Errors are negative, and ruddle_last_error() has their message. */
typedef enum ruddle_status {
  RUDDLE_OK = 0,
  RUDDLE_DONE = 1,    /* The request has no more events. */
  RUDDLE_WAITING = 2, /* No event came in time. The request goes on. */
  RUDDLE_ERROR_FAILED = -1,
  RUDDLE_ERROR_INVALID = -2,  /* An argument, an option or a field of the request. */
  RUDDLE_ERROR_TOO_LONG = -3, /* The prompt doesn't fit the context. */
  RUDDLE_ERROR_NO_ROOM = -4,  /* The caller's buffer is too small. */
  RUDDLE_ERROR_CANCELLED = -5,
  RUDDLE_ERROR_CLOSED = -6, /* The model was closed. */
  RUDDLE_ERROR_NO_MEMORY = -7
} ruddle_status;

typedef struct ruddle_model ruddle_model;
typedef struct ruddle_request ruddle_request;

/* Such as "0.1.0". */
RUDDLE_API const char* ruddle_version(void);

/* Of this thread's last failed call. It lasts until its next one. */
RUDDLE_API const char* ruddle_last_error(void);

typedef enum ruddle_log_level { RUDDLE_LOG_DEBUG, RUDDLE_LOG_INFO, RUDDLE_LOG_WARNING } ruddle_log_level;
typedef void (*ruddle_log_callback)(ruddle_log_level level, const char* line, void* user);

/* For the whole process. Without a callback, lines go to standard error. A callback runs on any thread, one
 * line at a time, and must not call Ruddle. */
RUDDLE_API void ruddle_set_log(ruddle_log_level least, ruddle_log_callback callback, void* user);

typedef struct ruddle_model_options {
  size_t size;
  const char* device;       /* As --device. By default the best one. */
  int32_t context;          /* In tokens, shared by all requests. By default automatic. */
  int32_t threads;          /* Of the CPU. By default one for each core. */
  const char* const* flags; /* Any flags of `ruddle serve` but those for HTTP, a word in each string. */
  size_t flag_count;
} ruddle_model_options;

/* `name` is as on the command line: a file, a folder, hf:owner/repo or ollama:name. `options` may be NULL. */
RUDDLE_API ruddle_status ruddle_model_open(const char* name, const ruddle_model_options* options,
                                           ruddle_model** model);

/* Ends the model's requests and unloads it. Its handles stay valid, and give RUDDLE_ERROR_CLOSED. */
RUDDLE_API void ruddle_model_close(ruddle_model* model);

/* Closes it too. Its requests may be freed before or after. NULL is allowed. */
RUDDLE_API void ruddle_model_free(ruddle_model* model);

typedef struct ruddle_model_info {
  size_t size;
  const char* device; /* Such as "hip:0". The strings last as long as the handle. */
  const char* path;
  int32_t context;
  int32_t vocabulary_size;
  int32_t bos_token; /* -1 if there is none. */
  int32_t eos_token;
} ruddle_model_info;

RUDDLE_API ruddle_status ruddle_model_get_info(ruddle_model* model, ruddle_model_info* info);

enum {
  RUDDLE_TOKENS_BOS = 1,    /* Start with BOS, if the model wants one. */
  RUDDLE_TOKENS_CONTROL = 2 /* Read or write control tokens by their spelling. */
};

/* Both set `count` to the whole result's length, also with RUDDLE_ERROR_NO_ROOM. The bytes of tokens have no
 * terminator, and may end within a character. */
RUDDLE_API ruddle_status ruddle_tokenize(ruddle_model* model, const char* text, size_t text_size,
                                         uint32_t flags, int32_t* tokens, size_t capacity, size_t* count);
RUDDLE_API ruddle_status ruddle_detokenize(ruddle_model* model, const int32_t* tokens, size_t token_count,
                                           uint32_t flags, char* bytes, size_t capacity, size_t* count);

typedef struct ruddle_generate_options {
  size_t size;
  const char* system_prompt;
  const char* fields; /* A JSON object with more fields of the server's, such as {"temperature": 0}. */
  int32_t max_tokens; /* By default up to the end of the context. */
  int32_t raw;        /* If not 0, the prompt is continued as it is, without the chat template. */
} ruddle_generate_options;

/* Starts an answer, whose text comes in pieces. `options` may be NULL. */
RUDDLE_API ruddle_status ruddle_generate(ruddle_model* model, const char* prompt,
                                         const ruddle_generate_options* options, ruddle_request** request);

/* Starts what the server does for a route, such as "/v1/chat/completions", with this body; NULL is a GET.
 * There is one event, or with "stream": true one for each chunk. A bad body's error comes from
 * ruddle_request_next. */
RUDDLE_API ruddle_status ruddle_request_start(ruddle_model* model, const char* route, const char* json,
                                              ruddle_request** request);

/* Its strings end in a zero, and last until the request's next event is taken or it is freed. */
typedef struct ruddle_event {
  size_t size;
  const char* json;
  const char* text; /* After ruddle_generate, the new text, in whole characters. Otherwise empty. */
  size_t text_size;
} ruddle_event;

/* RUDDLE_OK with the next event, RUDDLE_DONE, RUDDLE_WAITING or an error. A negative timeout waits for ever.
 * Requests run, and are batched, whether or not anyone waits for them. */
RUDDLE_API ruddle_status ruddle_request_next(ruddle_request* request, int32_t timeout_ms,
                                             ruddle_event* event);

/* Wakes whoever waits for it. */
RUDDLE_API void ruddle_request_cancel(ruddle_request* request);

/* Cancels it too. NULL is allowed. */
RUDDLE_API void ruddle_request_free(ruddle_request* request);

/* The `ruddle` program itself, which takes over the standard streams and Ctrl-C. arguments[0] is its name.
 * Returns its exit status. */
RUDDLE_API int ruddle_main(int count, const char* const* arguments);

#ifdef __cplusplus
}
#endif

#endif
