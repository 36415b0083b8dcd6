/* cc ask.c $(pkg-config --cflags --libs ruddle) -o ask && ./ask model.gguf "Why is the sky blue?" */
#include <ruddle/ruddle.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: ask MODEL PROMPT\n");
    return 2;
  }
  ruddle_model* model = NULL;
  ruddle_request* request = NULL;
  ruddle_generate_options options = {
      .size = sizeof options, .fields = "{\"temperature\": 0}", .max_tokens = 64};
  ruddle_event event = {.size = sizeof event};

  ruddle_status status = ruddle_model_open(argv[1], NULL, &model);
  if (status == RUDDLE_OK) status = ruddle_generate(model, argv[2], &options, &request);
  while (status == RUDDLE_OK && (status = ruddle_request_next(request, -1, &event)) == RUDDLE_OK) {
    fputs(event.text, stdout);
    fflush(stdout);
  }
  putchar('\n');
  if (status != RUDDLE_DONE) fprintf(stderr, "error: %s\n", ruddle_last_error());

  ruddle_request_free(request);
  ruddle_model_free(model);
  return status != RUDDLE_DONE;
}
