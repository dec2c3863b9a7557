#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "draftgraph/batch.hpp"
#include "draftgraph/checkpoint.hpp"
#include "draftgraph/export.hpp"
#include "draftgraph/rank.hpp"

namespace draftgraph {

// What a drafter's checkpoint needs of its target, and what it gives back.
struct DrafterSpec {
  std::string method;   // dspark, dflash, eagle3, model or ngram
  int hidden_size = 0;  // zero for a method with no taps
  int vocabulary = 0;
  int target_layers = 0;      // zero if it does not matter, or is not known
  std::vector<int> taps;      // the target layers whose outputs it reads; -1 is the embedding
  bool reads_tokens = false;  // so inserts need TapRows::tokens
  int drafts = 0;             // for each request and round
  int spare_positions = 0;    // that a request needs past its anchor; at least `drafts`
  // What chose the taps: a config key, "caller", or "default" where the config names none.
  std::string taps_source;
};

enum class DraftDistribution : std::uint8_t {
  Dense,
  Top32,   // drafts are drawn from the 32 likeliest tokens, renormalised
  None,    // there is no q: every draft is the likeliest token, at any temperature
  Logits,  // as Dense, but q is left as logits and their normalisers, which is quicker
};

struct DrafterOptions {
  DType dtype = DType::BF16;
  int slots = 8;              // requests that it holds at once; at most 4,096
  int max_context = 4096;     // positions of one request, the spare ones included
  int kv_tokens = 0;          // positions of all requests; 0 is slots x max_context
  int max_insert_rows = 512;  // of one pass; a longer insert takes several
  DraftDistribution distribution = DraftDistribution::Dense;
  // If set, K and V live in the caller's pages of this many positions, from 1 to 16,384, in place
  // of `max_context` and `kv_tokens`. See attach_pages().
  int page_tokens = 0;
  // The target's own matrices, for a drafter that has copies of them or none. Each is [tokens,
  // hidden size], with the whole vocabulary or this rank's shard. Rows past the vocabulary are
  // never read.
  Matrix embedding;
  Matrix lm_head;
  VocabularyShard vocabulary_shard;
  // Reads its own embedding table in pinned host memory, unless that is also its LM head.
  bool embedding_offload = false;
  bool pin_host_memory = true;  // for what sleep() keeps
  // For each request and round. 0 is a whole block, what the config advises, or else 4.
  int draft_tokens = 0;
  // Read only while the drafter is made. It is checked against this, and takes from it whatever its
  // own files leave out and is not lent: sizes, the embedding or the LM head.
  const Checkpoint* target = nullptr;
  std::vector<int> taps;  // as in DrafterSpec, in place of those that the config gives or implies
  // The most requests in one call, which sizes the outputs; at most 1,024. 0 is `slots`, up to
  // that.
  int max_batch = 0;
  // The caller's [slots x drafts, vocabulary] in fp32. Each draft then writes q there, by slot, as
  // logits before the temperature, and there are no dense probabilities. A rank with peers does not
  // hold a whole dense q, and so needs Top32 for this.
  Matrix logits;
  // What `checked_tokens` has for a request with no drafts. A server that would embed -1 gives a
  // real token, of which `logits` is then certain, so that verifying it is exact.
  int filler_token = -1;
};

// At fixed addresses for the drafter's life, by place in the batch. Ranks hold the same bits in all
// but dense probabilities. Entries for padding are unspecified, but have no fault. All are
// contiguous, except that a row of dense q is padded to a multiple of 8 tokens.
struct DraftOutputs {
  Matrix tokens;       // [max_batch, drafts], int32
  Matrix confidences;  // [max_batch, drafts]; empty if the checkpoint has no confidence head
  // q. Dense: [max_batch x drafts, this rank's tokens from `first_token` on]. Top32: like
  // `top_ids`. None: empty. Logits: as Dense, but see Proposal::normalisers.
  Matrix probabilities;
  Matrix top_ids;  // [max_batch x drafts, 32], int32; only with Top32
  int first_token = 0;
  Matrix faults;          // [max_batch, 1], int32: a DraftFault, which is zero for usable drafts
  Buffer status;          // a pinned uint32; nonzero from a missed deadline until reset()
  Matrix checked_tokens;  // [max_batch, drafts], int64: `tokens`, or else the filler
  Buffer fault_counts;    // a pinned uint32 for each DraftFault: how many requests have had it
  Matrix normalisers;     // [max_batch x drafts, 3]; only with Logits

  Proposal proposal() const { return {tokens, probabilities, top_ids, normalisers}; }
};

// A layer of the caller's pages, on one rank. For each position it holds `kv_heads` x `head_size`
// values of K, and as many of V.
struct PageLayer {
  int kv_heads = 0;
  int head_size = 0;
  int window = 0;  // how many of a request's last positions it reads; 0 is all
  int group = 0;   // from 0; layers with the same heads and window share one
};

// The caller's pages, where each layer has a pool of its own.
struct LayerPages {
  // For each PageLayer, [pages, 2 x page_tokens x kv_heads x head_size]. Or two that are half as
  // wide, for its K and then its V. Those of one group have the same page count and stride.
  std::vector<Matrix> layers;
  std::vector<Matrix> block_tables;  // one for all layers, or one for each group
  // [pages, 1], int32, with one table. The drafter notes here how far each page is filled, so move
  // a page's stamp with it. If this is empty, it trusts any page that a table names.
  Matrix stamps;
  int page_tokens = 0;  // if set, it replaces the option of that name from now on
};

// open_checkpoint(), except that the name "ngram" stands for prompt lookup, which has no files.
DRAFTGRAPH_API std::shared_ptr<Checkpoint> open_drafter(const std::filesystem::path& folder);

// One rank's shard of a draft model, with its request slots and K and V. Every rank makes the same
// calls in the same order. The caller orders the streams that it gives to one rank.
class DRAFTGRAPH_API Drafter {
 public:
  static DrafterSpec describe(const Checkpoint& checkpoint, const DrafterOptions& options = {});

  // Collective.
  Drafter(std::shared_ptr<Rank> rank, const Checkpoint& checkpoint, const DrafterOptions& options);
  ~Drafter();
  Drafter(const Drafter&) = delete;
  Drafter& operator=(const Drafter&) = delete;

  Rank& rank() const noexcept;
  const DrafterSpec& spec() const noexcept;
  const DraftOutputs& outputs() const noexcept;
  // In words: how its ranks exchange data, and why not otherwise.
  const std::string& transport() const noexcept;
  // What loading found that may make it draft poorly, such as a matrix of zeros. Log them.
  const std::vector<std::string>& warnings() const noexcept;

  // Collective. Primes the calls that enqueue, at every size, for eager calls and for captures of
  // `stream`. They allocate nothing afterwards, so Rank::device_bytes() is then final.
  void prime(StreamView stream);

  // How many values of the drafter's type one page of the caller's takes on this rank.
  int page_elements() const;
  // What the stride from one such page to the next must be a multiple of.
  int page_alignment() const;
  // The layers whose K and V a page holds. An EAGLE-3 drafter keeps its hidden states as further
  // layers.
  std::vector<PageLayer> page_layers() const;
  // With `page_tokens`. `pages` is [any, page_elements()]. `block_table` is [slots, any] in int32,
  // and names each slot's pages in order, and then has -1. A page may be shared, copied or moved
  // whole.
  //
  // To attach other pages later, release every slot and let the work finish. A graph from before
  // then touches no page, and gives its requests the fault NoRoom.
  void attach_pages(const Matrix& pages, const Matrix& block_table);
  void attach_pages(const LayerPages& pages);

  // The calls from here to propose() only enqueue. The first three cannot be captured.

  // Whether add() would find room for this many.
  bool has_room(int positions) const noexcept;
  // Gives a free slot room for `positions`, the spare ones included, or for the most if that is 0.
  // The first `cached` are in the caller's pages already, from a prefix cache or a preemption.
  void add(StreamView stream, int slot, int positions = 0, int cached = 0);
  // Forgets the positions from `length` on.
  void truncate(StreamView stream, int slot, int length);
  void release(StreamView stream, int slot);

  // `taps` is [rows, taps x hidden size]: the target's tapped outputs, side by side, or empty
  // for a method with none. A request's rows must leave no gap after what it holds, and replace all
  // that it holds from there on.
  void insert(Recorder& recorder, const Matrix& taps, const TapRows& rows);
  // The same, from one matrix for each tap. In both forms they may have any floating-point type.
  void insert(Recorder& recorder, std::span<const Matrix> taps, const TapRows& rows);
  // Each slot must hold all positions before its anchor, and forgets any others.
  void draft(Recorder& recorder, const Batch& batch);
  // Inserts the rows that the target kept, and then drafts for each request that has an anchor and
  // room for its spare positions.
  void propose(Recorder& recorder, const TargetStep& step);
  // The same. After capture_proposals(), a decode step of up to 128 requests is one launch that
  // gathers its arguments, wherever they are, and one graph.
  void propose(StreamView stream, const TargetStep& step);
  // Collective, once the rank's stream is primed. It takes memory for those arguments and graphs.
  // Attaching other pages drops the graphs.
  void capture_proposals();

  // Captures a step into the rank's graph cache, on the rank's stream or the one given.
  void capture(const GraphKey& key, const Step& step);
  void capture(const GraphKey& key, const Step& step, StreamView stream);
  void replay(const GraphKey& key);

  // Collective. Gives back the device memory of its weights and its own K and V, and gets it again
  // at the same addresses, as SwapSpace does. Slots and graphs are kept. In between, insert(),
  // draft() and replays are refused, and a graph of the caller's must not be replayed.
  void sleep();
  void wake();
  bool is_asleep() const noexcept;

  // Throws, naming the peer, if the status is set. Synchronize first.
  void check_status() const;
  // Collective: Rank::reset(). Slots and graphs are kept. Rows that were inserted since the status
  // was last seen clear on every rank must be inserted again.
  void reset();

 private:
  struct DRAFTGRAPH_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace draftgraph
