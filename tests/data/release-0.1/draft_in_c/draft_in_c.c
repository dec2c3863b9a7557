/* Drafts a block. Usage: draft_in_c cpu|cuda DRAFTER TAPS ANCHOR
 * TAPS is a file of the target's tapped outputs for a prompt, as rows of bf16. */
#include <draftgraph/draftgraph.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void fail(const char* why) {
  fprintf(stderr, "error: %s\n", why);
  exit(1);
}

static void check(dg_status status) {
  if (status != DG_OK) fail(dg_last_error());
}

static dg_matrix integer(dg_rank* rank, int32_t value) {
  dg_matrix matrix;
  check(dg_matrix_create(rank, DG_I32, 1, 1, &value, &matrix));
  return matrix;
}

static int32_t parse_token(const char* text) {
  char* end;
  const long token = strtol(text, &end, 10);
  if (end == text || *end != '\0' || token != (int32_t)token) fail("ANCHOR must be a token id");
  return (int32_t)token;
}

/* A server has these on the device already, and would only fill in a dg_matrix. */
static dg_matrix read_taps(dg_rank* rank, FILE* file, int32_t width) {
  static uint16_t values[1 << 24];
  if (width == 0) fail("this drafter reads tokens, and not taps");
  const size_t bytes = fread(values, 1, sizeof values, file);
  if (bytes == sizeof values) fail("TAPS must be under 32 MiB");
  const size_t rows = bytes / sizeof *values / width;
  if (rows == 0 || rows * width * sizeof *values != bytes) fail("TAPS must hold whole rows");
  dg_matrix taps;
  check(dg_matrix_create(rank, DG_BF16, (int32_t)rows, width, values, &taps));
  return taps;
}

int main(int argc, char** argv) {
  if (argc != 5) return fputs("usage: draft_in_c cpu|cuda DRAFTER TAPS ANCHOR\n", stderr), 2;
  FILE* file = fopen(argv[3], "rb");
  if (file == NULL) return perror(argv[3]), 1;
  const dg_group_options place = {.size = sizeof place, .is_virtual = strcmp(argv[1], "cpu") == 0};
  const dg_drafter_options options = {.size = sizeof options, .slots = 1};
  dg_drafter_spec spec = {.size = sizeof spec};
  dg_draft_outputs outputs = {.size = sizeof outputs};
  dg_group* group;
  dg_rank* rank;
  dg_drafter* drafter;
  check(dg_group_create(&place, &group));
  check(dg_group_rank(group, 0, &rank));
  check(dg_drafter_describe(argv[2], &options, &spec));
  check(dg_drafter_create(rank, argv[2], &options, &drafter));
  check(dg_drafter_get_outputs(drafter, &outputs));

  const dg_matrix taps = read_taps(rank, file, spec.tap_count * spec.hidden_size);
  const dg_matrix zero = integer(rank, 0);
  const dg_tap_rows rows = {.size = sizeof rows, .slots = zero, .positions = zero};
  const dg_batch batch = {.size = sizeof batch,
                          .slots = zero,
                          .positions = integer(rank, taps.rows),
                          .anchors = integer(rank, parse_token(argv[4]))};
  void* stream = dg_rank_stream(rank);
  check(dg_drafter_add(drafter, stream, 0, 0, 0));
  check(dg_drafter_insert(drafter, stream, &taps, &rows));
  check(dg_drafter_draft(drafter, stream, &batch));

  int32_t fault;
  int32_t tokens[64];
  check(dg_matrix_read(rank, &outputs.faults, &fault, sizeof fault));
  check(dg_matrix_read(rank, &outputs.tokens, tokens, sizeof tokens));
  if (fault != DG_FAULT_NONE) fprintf(stderr, "error: the drafts have fault %d\n", fault);
  for (int i = 0; i < spec.drafts && fault == DG_FAULT_NONE; ++i) printf("%d\n", tokens[i]);
  dg_drafter_destroy(drafter);
  dg_group_destroy(group);
  return fault != DG_FAULT_NONE;
}
