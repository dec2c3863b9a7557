#pragma once

#include <memory>
#include <string>
#include <vector>

#include "draftgraph/checkpoint.hpp"
#include "draftgraph/rank.hpp"
#include "draftgraph/sequence.hpp"

namespace draftgraph {

// What a drafter's checkpoint needs of its target, and what it gives back.
struct DrafterSpec {
  int hidden_size = 0;
  int vocabulary = 0;
  int target_layers = 0;
  std::vector<int> taps;  // the target layers whose outputs it reads; -1 is the embedding
  int drafts = 0;         // for each sequence and round
};

enum class DraftDistribution : std::uint8_t {
  Dense,
  Top32,  // drafts are drawn from the 32 likeliest tokens, renormalised
};

struct DrafterOptions {
  DType dtype = DType::BF16;
  int slots = 8;           // requests at once, and so the largest batch; at most 64
  int max_context = 4096;  // positions of one request, its drafts included
  int kv_tokens = 0;       // positions of all requests; 0 is slots x max_context
  int max_insert_rows = 512;
  DraftDistribution distribution = DraftDistribution::Dense;
};

// At fixed addresses for the drafter's life, by place in the batch. Ranks hold the same bits in all
// but dense probabilities. Entries for padding are unspecified.
struct DraftOutputs {
  Matrix tokens;       // [slots, drafts], int32
  Matrix confidences;  // [slots, drafts]; empty if the checkpoint has no confidence head
  // q. Dense: [slots x drafts, this rank's tokens from `first_token` on]. Top32: like `top_ids`.
  Matrix probabilities;
  Matrix top_ids;  // [slots x drafts, 32], int32; empty when dense
  int first_token = 0;
  Matrix invalid;  // [slots, 1], int32: a DraftFault, which is zero for usable drafts
  Buffer status;   // a pinned uint32; nonzero from a missed deadline until reset()
};

// One rank's shard of a draft model, with its request slots and K and V. Every rank makes the same
// calls in the same order.
class Drafter {
 public:
  static DrafterSpec describe(const Checkpoint& checkpoint);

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

  // Gives a free slot room for `positions`, which must cover its last round's drafts too. Spans
  // are known only on the device, so one that overruns shows in the next draft, as NoRoom.
  bool has_room(int positions) const noexcept;
  void add(int slot, int positions);
  void release(int slot);

  // These two only enqueue. Prime a step that calls them, at each shape, before it runs.
  // `taps` is [layout.rows(), taps x hidden size]: the target's tapped outputs, side by side.
  void insert(Recorder& recorder, const Matrix& taps, const RowLayout& layout);
  // `sequences` holds `batch` Sequences, each with all positions before its anchor inserted.
  void draft(Recorder& recorder, const Buffer& sequences, int batch);

  // Captures a step into the rank's graph cache, on the rank's stream or the one given.
  void capture(const GraphKey& key, const Step& step);
  void capture(const GraphKey& key, const Step& step, StreamView stream);
  void replay(const GraphKey& key);

  // Throws, naming the peer, if the status is set. Synchronize first.
  void check_status() const;
  // Collective: Rank::reset(). Slots and graphs are kept. Rows that were inserted since the status
  // was last seen clear on every rank must be inserted again.
  void reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace draftgraph
