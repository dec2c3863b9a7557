#pragma once

#include "collectives/communicator.hpp"

namespace draftgraph::mock {

class Model;

// Calls that one thread has made since it opened a group. A call outside any is a group of one.
struct Group {
  struct Request {
    CommunicatorPtr communicator;
    StreamPtr stream;
    std::shared_ptr<const Collective> collective;
  };

  std::vector<Request> requests;
  std::vector<CommunicatorPtr> joining;
};

// NCCL's communicators, from their start to their end. Status::IllegalState stands for its
// "invalid usage".
class Communicators {
 public:
  enum class State : std::uint8_t { Ready, InProgress, PeerDied };

  explicit Communicators(Model& model) : model_(model) {}

  int new_clique();
  Handle join(Call& call, Group& group, int clique, int size, int rank, int device, bool blocking);
  // Null for a negative color.
  Handle split(Call& call, Group& group, Handle parent, int color, int key,
               std::optional<bool> blocking);
  // Refuses one whose last call is still in progress.
  CommunicatorPtr use(Call& call, Handle handle);

  void request(Call& call, Group& group, Handle handle, Handle stream, Collective collective);
  // False if a non-blocking communicator has to be polled now.
  bool end_group(Call& call, const Group& group);
  State poll(Call& call, Handle handle);

  // Like end_group(), false if it has to be polled.
  bool finalize(Call& call, Handle handle);
  void watch(Handle handle, Watch watch) { communicators_.at(handle)->watch = std::move(watch); }
  // The ranks' next captured collectives belong together, even if some ranks dropped earlier ones.
  void align_captures(Handle handle);
  // The first half of an abort: its collectives stop waiting.
  void interrupt(Handle handle);
  void destroy(Call& call, Handle handle, bool abort);
  std::size_t count() const { return communicators_.size(); }

 private:
  Handle start(Call& call, Group& group, const CommunicatorPtr& communicator);
  void finish(Call& call, const Communicator& communicator);
  void complete_split(const std::map<int, Clique::Split>& splits);

  Model& model_;
  Registry<Communicator> communicators_{6, Status::InvalidValue};
  std::map<int, std::shared_ptr<Clique>> forming_;
  int clique_count_ = 0;
  std::uint64_t group_count_ = 0;
};

}  // namespace draftgraph::mock
