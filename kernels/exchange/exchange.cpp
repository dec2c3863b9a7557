#include "exchange/exchange.hpp"

#include <algorithm>
#include <cstring>

#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/rank_access.hpp"

namespace draftgraph::kernels {

PeerExchange::PeerExchange(Rank& rank) : rank_(rank), status_(wait_status(rank)) {
  mailbox_.deadline = {
      status_.pinned.data<std::uint32_t>(), status_.on_device.data<std::uint32_t>(),
      static_cast<std::uint64_t>(std::chrono::nanoseconds(rank.deadlines().device).count())};
}

void PeerExchange::connect(int channels) {
  const int world_size = rank_.world_size();
  const std::size_t words = std::size_t{2} * world_size * channels * kChannelWords;
  epochs_ = allocate_resettable(rank_, channels * sizeof(std::uint32_t));
  inboxes_ = rank_.share(allocate_resettable(rank_, words * sizeof(std::uint64_t)));
  arrivals_ = rank_.share(allocate_resettable(rank_, world_size * sizeof(std::uint32_t)));
  std::vector<std::uint64_t*> addresses;
  addresses.reserve(inboxes_.size());
  for (const Buffer& inbox : inboxes_) addresses.push_back(inbox.data<std::uint64_t>());
  inbox_table_ = rank_.allocate_copy(addresses);
  mailbox_ = {inbox_table_.data<std::uint64_t*>(),
              epochs_.data<std::uint32_t>(),
              mailbox_.deadline,
              rank_.index(),
              world_size,
              channels};
}

void PeerExchange::disconnect() {
  mailbox_ = {.deadline = mailbox_.deadline};
  epochs_ = inbox_table_ = {};
  inboxes_.clear();
  arrivals_.clear();
}

Mailbox PeerExchange::open(Launch& launch, int channels, std::size_t bytes) const {
  if (!mailbox_.has_peers()) return {};
  if (channels > mailbox_.channels) {
    fail(ErrorCode::Misuse, "'", launch.name, "' needs ", channels,
         " exchange channels, but its workspace was made with ", mailbox_.channels);
  }
  launch.exchanges.push_back(bytes);
  launch.reads(inbox_table_);
  launch.writes(epochs_);
  open_deadline(launch);
  for (const Buffer& inbox : inboxes_) launch.declare(inbox, AccessMode::Exchange);
  for (const Buffer& arrivals : arrivals_) launch.declare(arrivals, AccessMode::Exchange);
  return mailbox_;
}

Deadline PeerExchange::open_deadline(Launch& launch, std::chrono::nanoseconds grace) const {
  // All of the rank's streams share the status, in no order.
  return {launch.declare<std::uint32_t>(status_.pinned, AccessMode::Exchange),
          launch.declare<std::uint32_t>(status_.on_device, AccessMode::Exchange),
          mailbox_.deadline.nanoseconds + grace.count()};
}

void PeerExchange::append_all_gather(
    Launch& launch, std::size_t bytes, const std::function<void(void*)>& produce,
    const std::function<void(std::span<const void* const>)>& consume) const {
  const Mailbox box = mailbox_;
  if (!box.has_peers()) {
    launch.cpu.emplace_back(Compute{[=] {
      std::vector<std::byte> mine(bytes);
      produce(mine.data());
      const void* only = mine.data();
      consume({&only, 1});
    }});
    return;
  }
  // The twin sends the whole launch as one message, so one epoch serves all its channels.
  const auto push = [=] {
    const std::size_t slot = box.slot(++*box.epochs, box.rank, 0);
    if (*box.deadline.status != 0) return;  // like the kernels, it sends nothing that is invalid
    const std::uint64_t* mine = box.inboxes[box.rank] + slot;
    produce(box.inboxes[box.rank] + slot);
    for (int peer = 0; peer < box.world_size; ++peer) {
      if (peer != box.rank) std::memcpy(box.inboxes[peer] + slot, mine, bytes);
    }
  };
  const auto pushed = [=] {
    std::vector<Touch> touches(*box.deadline.status == 0 ? box.world_size : 0);
    for (int peer = 0; peer < std::ssize(touches); ++peer) {
      touches[peer] = {box.inboxes[peer] + box.slot(*box.epochs + 1, box.rank, 0), bytes,
                       AccessMode::Write};
    }
    return touches;
  };
  launch.cpu.emplace_back(Compute{push, pushed});
  for (const Buffer& arrivals : arrivals_) {
    launch.cpu.emplace_back(Signal{arrivals.data<std::uint32_t>() + box.rank, box.deadline.status});
  }
  for (int peer = 0; peer < box.world_size; ++peer) {
    launch.cpu.emplace_back(Wait{.counter = arrivals_[box.rank].data<std::uint32_t>() + peer,
                                 .until = box.epochs,
                                 .deadline = std::chrono::nanoseconds(box.deadline.nanoseconds),
                                 .status = box.deadline.status,
                                 .failure = static_cast<std::uint32_t>(peer) + 1});
  }
  // After a missed deadline the inbox holds stale words of some other type. Like the kernels, read
  // zeros instead.
  const auto arrived = [=] {
    std::vector<Touch> touches(*box.deadline.status == 0 ? box.world_size : 0);
    for (int peer = 0; peer < std::ssize(touches); ++peer) {
      touches[peer] = {box.inboxes[box.rank] + box.slot(*box.epochs, peer, 0), bytes};
    }
    return touches;
  };
  const auto gather = [=] {
    *box.deadline.device_status = *box.deadline.status;
    const std::vector<std::byte> zeros(*box.deadline.status != 0 ? bytes : 0);
    std::vector<const void*> messages(box.world_size, zeros.data());
    std::ranges::transform(arrived(), messages.begin(), &Touch::address);
    consume(messages);
  };
  launch.cpu.emplace_back(Compute{gather, arrived});
}

}  // namespace draftgraph::kernels
