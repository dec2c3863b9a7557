// Maps every rank's buffer for its peers: directly between threads, and by IPC between processes.
#include <sstream>

#include "draftgraph/internal/during_capture.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"
#include "graphs/thread_state.hpp"
#include "ranks/exports.hpp"
#include "ranks/rank_state.hpp"
#include "ranks/socket.hpp"

namespace draftgraph {
namespace {

// A line with the machine, a line with the size, and then the driver's handle.
std::string describe_for_export(Rank& rank, const Buffer& buffer) {
  if (buffer.empty()) return {};
  if (buffer.kind() != MemoryKind::Device) {
    fail(ErrorCode::Device, "only device memory can be shared between processes");
  }
  return concat(machine_identity(), '\n', buffer.size(), '\n',
                rank.driver()->export_memory(buffer.device(), buffer.data()));
}

// Collective.
std::shared_ptr<SharedMappings> open_mappings(Rank& rank, const Buffer& mine) {
  return {new SharedMappings(rank, mine, open_post(rank)),
          [driver = rank.driver()](SharedMappings* mappings) {
            release_outside_capture(*driver, [mappings] { delete mappings; });
          }};
}

Buffer import_described(Rank& rank, const std::string& description,
                        const std::shared_ptr<SharedMappings>& mappings) {
  if (description.empty()) return {};
  std::istringstream fields(description);
  std::string machine;
  std::size_t bytes = 0;
  std::getline(fields, machine) >> bytes;
  if (machine != machine_identity()) fail(ErrorCode::Device, "a peer is on another machine");
  const std::string handle = description.substr(static_cast<std::size_t>(fields.tellg()) + 1);
  // The peer's number for its device means nothing in this process.
  return Buffer::borrow(mappings->import(rank.device(), handle), bytes, rank.device(), mappings);
}

Buffer map_directly(Rank& rank, const Buffer& theirs) {
  if (!theirs.empty() && theirs.kind() == MemoryKind::Device && theirs.device() != rank.device()) {
    rank.driver()->map_peer(rank.device(), theirs.device());
    state_of(rank).mapped_devices.insert(theirs.device());
  }
  return theirs;
}

void on_every_rank(Rank& rank, const std::function<void()>& action) {
  const std::optional<Error> failure = try_together(rank, "to share a buffer", action);
  if (!failure) return;
  throw Error(ErrorCode::Unavailable,
              concat(failure->what(),
                     "; share plain device allocations between cards of one machine that have "
                     "peer access, or use NCCL [peer-mapping]"),
              failure->culprit());
}

}  // namespace

std::vector<Buffer> Rank::share(const Buffer& mine) {
  refuse_during_capture("sharing a buffer");
  const bool by_ipc = state_->setup.peers_are_processes;
  Message offer{.choice = "to offer a buffer", .attachment = std::make_shared<Buffer>(mine)};
  on_every_rank(*this, [&] {
    if (state_->sharing_fault) fail(ErrorCode::Device, *state_->sharing_fault);
    if (by_ipc) offer.note = describe_for_export(*this, mine);
  });
  const std::shared_ptr<SharedMappings> mappings = by_ipc ? open_mappings(*this, mine) : nullptr;
  const std::vector<Message> offers = meet(*this, std::move(offer));
  std::vector<Buffer> buffers;
  on_every_rank(*this, [&] {
    for (const Message& theirs : offers) {
      buffers.push_back(theirs.attachment ? map_directly(*this, *std::static_pointer_cast<Buffer>(
                                                                    theirs.attachment))
                                          : import_described(*this, theirs.note, mappings));
    }
  });
  return buffers;
}

void stop_sharing(Rank& rank, const std::string& reason) { state_of(rank).sharing_fault = reason; }

}  // namespace draftgraph
