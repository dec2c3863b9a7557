#include "support/exchange.hpp"

#include <algorithm>
#include <cstring>

#include "draftgraph/error.hpp"

namespace draftgraph::kernels {

PeerExchange::PeerExchange(Rank& rank, int channels)
    : mailbox_{.rank = rank.index(), .world_size = rank.world_size(), .channels = channels},
      status_(rank.allocate(sizeof(std::uint32_t), MemoryKind::Pinned)),
      device_status_(rank.allocate(sizeof(std::uint32_t))) {
  mailbox_.deadline = {
      status_.data<std::uint32_t>(), device_status_.data<std::uint32_t>(),
      static_cast<std::uint64_t>(std::chrono::nanoseconds(rank.device_deadline()).count())};
  if (!mailbox_.has_peers()) return;
  epochs_ = rank.allocate(channels * sizeof(std::uint32_t));
  const std::size_t words = std::size_t{2} * rank.world_size() * channels * kChannelWords;
  inboxes_ = rank.share(rank.allocate(words * sizeof(std::uint64_t)));
  arrivals_ = rank.share(rank.allocate(rank.world_size() * sizeof(std::uint32_t)));
  std::vector<std::uint64_t*> addresses;
  addresses.reserve(inboxes_.size());
  for (const Buffer& inbox : inboxes_) addresses.push_back(inbox.data<std::uint64_t>());
  inbox_table_ = rank.allocate_copy(addresses);
  mailbox_.inboxes = inbox_table_.data<std::uint64_t*>();
  mailbox_.epochs = epochs_.data<std::uint32_t>();
}

Mailbox PeerExchange::open(Launch& launch, int channels) const {
  if (!mailbox_.has_peers()) return {};
  if (channels > mailbox_.channels) {
    fail(ErrorCode::Misuse, "'", launch.name, "' needs ", channels,
         " exchange channels, but its workspace was made with ", mailbox_.channels);
  }
  launch.reads(inbox_table_);
  launch.writes(epochs_);
  open_deadline(launch);
  for (const Buffer& inbox : inboxes_) launch.declare(inbox, AccessMode::Exchange);
  for (const Buffer& arrivals : arrivals_) launch.declare(arrivals, AccessMode::Exchange);
  return mailbox_;
}

Deadline PeerExchange::open_deadline(Launch& launch, std::chrono::nanoseconds grace) const {
  return {launch.writes<std::uint32_t>(status_), launch.writes<std::uint32_t>(device_status_),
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
    const std::uint64_t* mine = box.inboxes[box.rank] + slot;
    produce(box.inboxes[box.rank] + slot);
    for (int peer = 0; peer < box.world_size; ++peer) {
      if (peer != box.rank) std::memcpy(box.inboxes[peer] + slot, mine, bytes);
    }
  };
  const auto pushed = [=] {
    std::vector<Touch> touches(box.world_size);
    for (int peer = 0; peer < box.world_size; ++peer) {
      touches[peer] = {box.inboxes[peer] + box.slot(*box.epochs + 1, box.rank, 0), bytes,
                       AccessMode::Write};
    }
    return touches;
  };
  launch.cpu.emplace_back(Compute{push, pushed});
  for (const Buffer& arrivals : arrivals_) {
    launch.cpu.emplace_back(Signal{arrivals.data<std::uint32_t>() + box.rank});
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
    const std::vector<std::byte> zeros(*box.deadline.status != 0 ? bytes : 0);
    std::vector<const void*> messages(box.world_size, zeros.data());
    std::ranges::transform(arrived(), messages.begin(), &Touch::address);
    consume(messages);
  };
  launch.cpu.emplace_back(Compute{gather, arrived});
}

void PeerExchange::check() const {
  const std::uint32_t status = *mailbox_.deadline.status;
  if (status == 0) return;
  if (status == kOwnBlocksMissing) {
    fail(ErrorCode::Timeout, "rank ", mailbox_.rank,
         ": a kernel gave up waiting for its own blocks, so its results are not valid; "
         "something else was holding the SMs that they need");
  }
  fail(ErrorCode::Timeout, "rank ", mailbox_.rank, " waited ",
       mailbox_.deadline.nanoseconds / 1'000'000, " ms on the device for rank ", status - 1,
       ", so its results are not valid");
}

}  // namespace draftgraph::kernels
