/* Uses the C API rightly and wrongly on the model of random_llama.py, whose greedy answers never end. */
#include <pthread.h>
#include <ruddle/ruddle.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                            \
  do {                                                                                              \
    if (!(condition)) {                                                                             \
      fprintf(stderr, "line %d: %s (last error: %s)\n", __LINE__, #condition, ruddle_last_error()); \
      exit(1);                                                                                      \
    }                                                                                               \
  } while (0)

enum { kThreads = 8, kAnswerTokens = 12 };
static const char kGreedy[] = "{\"temperature\": 0}";
static ruddle_model* model;

static void count_line(ruddle_log_level level, const char* line, void* count) {
  *(int*)count += level >= RUDDLE_LOG_INFO && *line != '\0';
}

static ruddle_request* start(int max_tokens) {
  ruddle_generate_options options = {.size = sizeof options, .fields = kGreedy, .max_tokens = max_tokens};
  ruddle_request* request = NULL;
  CHECK(ruddle_generate(model, "Hello", &options, &request) == RUDDLE_OK);
  return request;
}

/* Takes every event, and frees the request. */
static ruddle_status finish(ruddle_request* request, char* text) {
  ruddle_event event = {.size = sizeof event};
  ruddle_status status;
  while ((status = ruddle_request_next(request, -1, &event)) == RUDDLE_OK) {
    if (text != NULL) strcat(text, event.text);
  }
  ruddle_request_free(request);
  return status;
}

static void* answer(void* text) {
  CHECK(finish(start(kAnswerTokens), text) == RUDDLE_DONE);
  return NULL;
}

static void* wait_for_close(void* request) {
  CHECK(finish(request, NULL) == RUDDLE_ERROR_CLOSED);
  return NULL;
}

static void open_model(const char* path) {
  struct {
    ruddle_model_options known;
    int64_t newer;
  } options = {.known = {.size = sizeof options, .device = "cpu", .context = 200000, .threads = 1},
               .newer = 1};
  ruddle_model_options unsized = {0};
  const char* flags[] = {"--unheard"};
  ruddle_model_options flagged = {.size = sizeof flagged, .flags = flags, .flag_count = 1};
  CHECK(ruddle_model_open(NULL, NULL, &model) == RUDDLE_ERROR_INVALID);
  CHECK(ruddle_model_open("absent.gguf", NULL, &model) == RUDDLE_ERROR_FAILED && model == NULL);
  CHECK(strstr(ruddle_last_error(), "absent.gguf") != NULL);
  CHECK(ruddle_model_open(path, &unsized, &model) == RUDDLE_ERROR_INVALID);
  CHECK(ruddle_model_open(path, &flagged, &model) == RUDDLE_ERROR_INVALID);
  CHECK(strstr(ruddle_last_error(), "--unheard") != NULL);
  CHECK(ruddle_model_open(path, &options.known, &model) == RUDDLE_ERROR_INVALID);
  options.newer = 0;
  CHECK(ruddle_model_open(path, &options.known, &model) == RUDDLE_OK);
}

static void check_info_for_an_older_caller(void) {
  ruddle_model_info info = {.size = offsetof(ruddle_model_info, bos_token), .bos_token = 77};
  CHECK(ruddle_model_get_info(model, &info) == RUDDLE_OK);
  CHECK(strcmp(info.device, "cpu") == 0 && info.context == 200000 && info.bos_token == 77);
}

static void check_tokens(void) {
  int32_t tokens[4];
  char bytes[8];
  size_t count = 0;
  CHECK(ruddle_tokenize(model, "abc", 3, RUDDLE_TOKENS_BOS, NULL, 0, &count) == RUDDLE_ERROR_NO_ROOM &&
        count == 4);
  CHECK(ruddle_tokenize(model, "abc", 3, RUDDLE_TOKENS_BOS, tokens, 4, &count) == RUDDLE_OK);
  CHECK(ruddle_detokenize(model, tokens, 4, RUDDLE_TOKENS_CONTROL, bytes, sizeof bytes, &count) == RUDDLE_OK);
  CHECK(count == 6 && memcmp(bytes, "<s>abc", 6) == 0);
}

static void check_routes(void) {
  ruddle_request* request = NULL;
  ruddle_event event = {.size = sizeof event};
  CHECK(ruddle_request_start(model, "/nowhere", "{}", &request) == RUDDLE_ERROR_INVALID && request == NULL);
  CHECK(ruddle_generate(model, "\xFF", NULL, &request) == RUDDLE_ERROR_INVALID);
  CHECK(ruddle_request_start(model, "/v1/completions", "{", &request) == RUDDLE_OK);
  CHECK(finish(request, NULL) == RUDDLE_ERROR_INVALID);
  CHECK(ruddle_request_start(model, "/v1/models", NULL, &request) == RUDDLE_OK);
  CHECK(ruddle_request_next(request, -1, &event) == RUDDLE_OK && strstr(event.json, "random.gguf") != NULL);
  CHECK(finish(request, NULL) == RUDDLE_DONE);
  CHECK(ruddle_request_start(model, "/v1/completions",
                             "{\"prompt\": \"a\", \"temperature\": 0, \"max_tokens\": -1}",
                             &request) == RUDDLE_OK);
  CHECK(ruddle_request_next(request, 1, &event) == RUDDLE_WAITING);
  ruddle_request_cancel(request);
  CHECK(finish(request, NULL) == RUDDLE_ERROR_CANCELLED);
}

static void check_threads_and_closing(void) {
  char texts[kThreads + 1][kAnswerTokens + 1] = {{0}};
  pthread_t threads[kThreads];
  ruddle_request* outliving = start(0);
  size_t count = 0;
  answer(texts[kThreads]);
  CHECK(strlen(texts[kThreads]) == kAnswerTokens);
  for (int i = 0; i < kThreads; ++i) pthread_create(&threads[i], NULL, answer, texts[i]);
  for (int i = 0; i < kThreads; ++i)
    CHECK(pthread_join(threads[i], NULL) == 0 && strcmp(texts[i], texts[kThreads]) == 0);

  for (int i = 0; i < kThreads; ++i) pthread_create(&threads[i], NULL, wait_for_close, start(0));
  ruddle_model_close(model);
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
  CHECK(ruddle_tokenize(model, "", 0, 0, NULL, 0, &count) == RUDDLE_ERROR_CLOSED);
  ruddle_model_free(model);
  CHECK(finish(outliving, NULL) == RUDDLE_ERROR_CLOSED);
}

int main(int argc, char** argv) {
  static int lines = 0;
  CHECK(argc == 2);
  ruddle_set_log(RUDDLE_LOG_INFO, count_line, &lines);
  open_model(argv[1]);
  CHECK(lines > 0);
  check_info_for_an_older_caller();
  check_tokens();
  check_routes();
  check_threads_and_closing();
  ruddle_model_free(NULL);
  ruddle_request_free(NULL);
  puts("all checks passed");
  return 0;
}
