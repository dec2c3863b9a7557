/* The C interface. Each call and field means what its namesake in drafter.hpp, verifier.hpp,
 * batch.hpp or rank.hpp does.
 *
 * A struct that starts with `size` may grow. Zero it, and set `size` to its sizeof. A field that
 * stays zero has its default. A `stream` is a cudaStream_t of the rank's device, or on a virtual
 * device dg_rank_stream(). The caller keeps its memory alive for as long as work or graphs use it.
 */
#ifndef DRAFTGRAPH_DRAFTGRAPH_H
#define DRAFTGRAPH_DRAFTGRAPH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C */

typedef enum dg_status {
  DG_OK,
  DG_INVALID_INPUT, /* a file, matrix or setting that cannot be used */
  DG_MISUSE,        /* a call that breaks a capture rule or an interface's contract */
  DG_TIMEOUT,       /* a peer missed a deadline */
  DG_PEER_FAILURE,  /* another rank failed first */
  DG_OUT_OF_MEMORY,
  DG_DEVICE,      /* the driver or a kernel failed */
  DG_UNAVAILABLE, /* peer memory, NCCL, cuBLASLt or cuSOLVER cannot be used here */
  DG_QUEUE_FULL   /* an engine has as many waiting requests as it takes */
} dg_status;

/* Of the library that is loaded, such as "0.1.0". */
const char* dg_version(void);

/* Of this thread's last failed call. The text lasts until its next. The culprit is a rank, or -1.
 */
const char* dg_last_error(void);
int32_t dg_last_culprit(void);

/* ---- Ranks */

typedef struct dg_group dg_group;
typedef struct dg_rank dg_rank;

enum { DG_TRANSPORT_AUTO, DG_TRANSPORT_PEER, DG_TRANSPORT_NCCL };

/* Like MPI_Allgather, with `bytes` from each rank. It returns zero if it worked. */
typedef int (*dg_all_gather)(void* context, const void* mine, void* all, size_t bytes);

typedef struct dg_group_options {
  size_t size;
  const int32_t* devices; /* one for each rank of this process; default: one rank, on device 0 */
  int32_t device_count;
  int32_t is_virtual; /* run on the CPU model */
  /* With this, the process has one rank, and its peers are other processes. It is used only while
   * the group is made. */
  dg_all_gather all_gather;
  void* all_gather_context;
  int32_t rank;
  int32_t world_size;
  int32_t transport;
  int32_t host_deadline_ms;
  int32_t device_deadline_ms;
  int32_t nccl_grace_ms;
  const int32_t* spare_sms; /* one number; null is the default */
} dg_group_options;

/* Collective. Handles may be destroyed in any order, and null ones too. */
dg_status dg_group_create(const dg_group_options* options, dg_group** group);
void dg_group_destroy(dg_group* group);
/* The rank belongs to the group. One thread uses it at a time. */
dg_status dg_group_rank(dg_group* group, int32_t index, dg_rank** rank);

typedef dg_status (*dg_task)(dg_rank* rank, void* context);
/* Runs `task` on a thread for each rank of this process, as collective calls need. The first
 * failure releases the ranks that wait, and is the one returned. */
dg_status dg_group_run(dg_group* group, dg_task task, void* context);

/* These five return -1, or null or zero, for a null rank. */
int32_t dg_rank_index(const dg_rank* rank);
int32_t dg_rank_world_size(const dg_rank* rank);
int32_t dg_rank_device(const dg_rank* rank);
void* dg_rank_stream(const dg_rank* rank);
size_t dg_rank_device_bytes(const dg_rank* rank);

/* Waits for the work on `stream`. It fails, rather than go on, if a peer has. */
dg_status dg_rank_synchronize(dg_rank* rank, void* stream);
dg_status dg_rank_check_status(dg_rank* rank);
/* Both are collective. */
dg_status dg_rank_barrier(dg_rank* rank);
dg_status dg_rank_reset(dg_rank* rank);

/* ---- Capture. Any call that fails meanwhile also fails the capture, which would lack its work. */

/* Between these two, this thread records into a capture that it has begun on `stream`. */
dg_status dg_rank_begin_adoption(dg_rank* rank, void* stream);
dg_status dg_rank_end_adoption(dg_rank* rank);

typedef struct dg_graph dg_graph;

dg_status dg_graph_capture(dg_rank* rank, void* stream, dg_task body, void* context,
                           dg_graph** graph);
dg_status dg_graph_replay(dg_graph* graph, void* stream);
void dg_graph_destroy(dg_graph* graph);

/* ---- Matrices */

enum { DG_BF16, DG_F16, DG_F32, DG_I32, DG_I64 };

/* A row-major view of device memory. A zeroed one stands for "none". */
typedef struct dg_matrix {
  void* data;
  int32_t device;
  int32_t dtype;
  int32_t rows;
  int32_t columns;
  int64_t stride; /* elements from one row to the next; 0 is `columns` */
} dg_matrix;

/* For programs with no CUDA code of their own. All three wait for the rank's stream. `values` are
 * dense rows in host memory; without them a new matrix is zero. */
dg_status dg_matrix_create(dg_rank* rank, int32_t dtype, int32_t rows, int32_t columns,
                           const void* values, dg_matrix* matrix);
dg_status dg_matrix_read(dg_rank* rank, const dg_matrix* matrix, void* values, size_t bytes);
dg_status dg_matrix_destroy(dg_rank* rank, const dg_matrix* matrix);

/* ---- Requests */

enum { DG_PADDING_SLOT = -1 };

enum {
  DG_FAULT_NONE,
  DG_FAULT_LOGITS,
  DG_FAULT_ANCHOR,
  DG_FAULT_NO_ROOM,
  DG_FAULT_STALLED,
  DG_FAULT_NO_CONTEXT,
  DG_FAULT_PROPOSAL,
  DG_FAULT_SAMPLING
};

typedef struct dg_batch {
  size_t size;
  dg_matrix slots;
  dg_matrix positions;
  dg_matrix anchors;
  dg_matrix temperatures;
  dg_matrix seeds;
  dg_matrix top_k;
  dg_matrix top_p;
  dg_matrix rounds;
  dg_matrix repetition_penalties;
  dg_matrix presence_penalties;
  dg_matrix frequency_penalties;
  dg_matrix history;
  dg_matrix prompt_lengths;
  dg_matrix min_p;
  dg_matrix logit_bias;
  dg_matrix allowed_tokens;
  int32_t logprobs; /* nonzero: dg_verifier_verify() writes them, with `top_logprobs` likeliest */
  int32_t top_logprobs;
} dg_batch;

typedef struct dg_tap_rows {
  size_t size;
  dg_matrix slots;
  dg_matrix positions;
  dg_matrix counts;
  dg_matrix offsets;
  dg_matrix tokens;
} dg_tap_rows;

typedef struct dg_target_step {
  size_t size;
  const dg_matrix* taps; /* `tap_count` of them */
  int64_t tap_count;
  dg_matrix tokens;
  dg_matrix positions;
  dg_matrix slots;
  dg_matrix offsets;
  dg_matrix rejected;
  dg_matrix sampled;
  dg_matrix anchors;
  dg_matrix temperatures;
  dg_matrix seeds;
  int64_t is_decode;
} dg_target_step;

typedef struct dg_proposal {
  size_t size;
  dg_matrix tokens;
  dg_matrix probabilities;
  dg_matrix top_ids;
} dg_proposal;

/* ---- The drafter */

typedef struct dg_drafter dg_drafter;

typedef struct dg_drafter_spec {
  size_t size;
  int32_t hidden_size;
  int32_t vocabulary;
  int32_t target_layers;
  int32_t drafts;
  int32_t tap_count;
  int32_t taps[63];
  int32_t reads_tokens;
  int32_t spare_positions;
  char method[16];
  char taps_source[96];
} dg_drafter_spec;

enum { DG_DISTRIBUTION_DENSE, DG_DISTRIBUTION_TOP32, DG_DISTRIBUTION_NONE };

typedef struct dg_drafter_options {
  size_t size;
  int32_t dtype;
  int32_t slots;
  int32_t max_context;
  int32_t kv_tokens;
  int32_t max_insert_rows;
  int32_t distribution;
  int32_t page_tokens;
  dg_matrix embedding;
  dg_matrix lm_head;
  int32_t shard_first_token;
  int32_t shard_tokens;
  const char* target; /* its folder; may be null */
  int64_t draft_tokens;
  const int32_t* taps; /* `tap_count` of them */
  int64_t tap_count;
  int64_t max_batch;
  dg_matrix logits;
  int64_t random_weights; /* nonzero: only the folder's settings are read */
  int32_t has_filler_token;
  int32_t filler_token;
} dg_drafter_options;

typedef struct dg_page_layer {
  size_t size;
  int32_t kv_heads;
  int32_t head_size;
  int32_t window;
  int32_t group;
} dg_page_layer;

typedef struct dg_layer_pages {
  size_t size;
  const dg_matrix* layers; /* `layer_count` of them */
  int64_t layer_count;
  const dg_matrix* block_tables; /* `table_count` of them */
  int64_t table_count;
  dg_matrix stamps;
  int64_t page_tokens;
} dg_layer_pages;

typedef struct dg_draft_outputs {
  size_t size;
  dg_matrix tokens;
  dg_matrix confidences;
  dg_matrix probabilities;
  dg_matrix top_ids;
  dg_matrix faults;
  int32_t first_token;
  const volatile uint32_t* status; /* the host may read it at any time */
  dg_matrix checked_tokens;
  const volatile uint32_t* fault_counts; /* likewise, by DG_FAULT_* */
} dg_draft_outputs;

/* The folder "ngram" stands for prompt lookup. `options` may be null. */
dg_status dg_drafter_describe(const char* folder, const dg_drafter_options* options,
                              dg_drafter_spec* spec);
/* Collective. It also primes the rank's own stream, so dg_rank_device_bytes() is then final. */
dg_status dg_drafter_create(dg_rank* rank, const char* folder, const dg_drafter_options* options,
                            dg_drafter** drafter);
void dg_drafter_destroy(dg_drafter* drafter);
dg_status dg_drafter_get_outputs(const dg_drafter* drafter, dg_draft_outputs* outputs);
/* The warning at `index`, counted from zero, or null past the last. It lasts as the drafter does.
 */
const char* dg_drafter_warning(const dg_drafter* drafter, size_t index);
dg_status dg_drafter_prime(dg_drafter* drafter, void* stream);
dg_status dg_drafter_page_elements(const dg_drafter* drafter, int32_t* elements);
dg_status dg_drafter_page_alignment(const dg_drafter* drafter, int32_t* elements);
dg_status dg_drafter_attach_pages(dg_drafter* drafter, const dg_matrix* pages,
                                  const dg_matrix* block_table);
dg_status dg_drafter_page_layer_count(const dg_drafter* drafter, int32_t* count);
dg_status dg_drafter_page_layer(const dg_drafter* drafter, int32_t index, dg_page_layer* layer);
dg_status dg_drafter_attach_layer_pages(dg_drafter* drafter, const dg_layer_pages* pages);

int dg_drafter_has_room(const dg_drafter* drafter, int32_t positions);
dg_status dg_drafter_add(dg_drafter* drafter, void* stream, int32_t slot, int32_t positions,
                         int32_t cached);
dg_status dg_drafter_truncate(dg_drafter* drafter, void* stream, int32_t slot, int32_t length);
dg_status dg_drafter_release(dg_drafter* drafter, void* stream, int32_t slot);
/* `taps` may be null for a method with none. */
dg_status dg_drafter_insert(dg_drafter* drafter, void* stream, const dg_matrix* taps,
                            const dg_tap_rows* rows);
dg_status dg_drafter_draft(dg_drafter* drafter, void* stream, const dg_batch* batch);
dg_status dg_drafter_propose(dg_drafter* drafter, void* stream, const dg_target_step* step);
/* Collective. */
dg_status dg_drafter_capture_proposals(dg_drafter* drafter);

/* Both are collective. */
dg_status dg_drafter_sleep(dg_drafter* drafter);
dg_status dg_drafter_wake(dg_drafter* drafter);
int dg_drafter_is_asleep(const dg_drafter* drafter);

/* ---- The verifier */

typedef struct dg_verifier dg_verifier;

typedef struct dg_verifier_options {
  size_t size;
  int64_t vocabulary;
  int32_t max_drafts;
  int32_t max_batch;
  int32_t shard_first_token;
  int32_t shard_tokens;
  int64_t joint_top_p;
} dg_verifier_options;

typedef struct dg_verifier_outputs {
  size_t size;
  dg_matrix tokens;
  dg_matrix counts;
  dg_matrix next_tokens;
  dg_matrix faults;
  dg_matrix logprobs;
  dg_matrix logprob_ids;
} dg_verifier_outputs;

/* Collective. It also primes the rank's own stream. */
dg_status dg_verifier_create(dg_rank* rank, const dg_verifier_options* options,
                             dg_verifier** verifier);
void dg_verifier_destroy(dg_verifier* verifier);
dg_status dg_verifier_get_outputs(const dg_verifier* verifier, dg_verifier_outputs* outputs);
dg_status dg_verifier_prime(dg_verifier* verifier, void* stream);
/* `proposal` may be null. */
dg_status dg_verifier_verify(dg_verifier* verifier, void* stream, const dg_batch* batch,
                             const dg_matrix* logits, const dg_proposal* proposal);

/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */
#ifdef __cplusplus
}
#endif
#endif
