#include "bindings/python/ordered_rank.hpp"

#include "draftgraph/capture_context.hpp"
#include "draftgraph/internal/fail.hpp"
#include "draftgraph/internal/fork.hpp"

namespace draftgraph::python {

OrderedRank::OrderedRank(std::shared_ptr<RankGroup> group, int index)
    : member_(std::move(group), index),
      last_call_(rank()->driver(), rank()->device()),
      last_stream_(rank()->stream().handle),
      produced_(rank()->driver(), rank()->device()) {}

OrderedRank::~OrderedRank() {
  try {
    if (!held_.empty()) rank()->synchronize(held_.back().until);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its results are lost anyway
  }
}

std::unique_lock<std::recursive_mutex> OrderedRank::claim() {
  refuse_if_inherited(*rank()->driver());
  if (has_engine_) {
    fail(ErrorCode::Misuse, "rank ", rank()->index(),
         " belongs to an Engine; close that first, or make another group");
  }
  std::unique_lock lock(in_use_, std::try_to_lock);
  if (lock) return lock;
  fail(ErrorCode::Misuse, "rank ", rank()->index(),
       " is in a call on another thread; use a rank from one thread at a time");
}

void OrderedRank::enqueue(TensorImport& tensors, const std::function<void()>& call) {
  const auto claimed = claim();
  const StreamView stream = tensors.stream();
  // The rules refuse a stream of another device, and name the op.
  if (tensors.is_captured() || stream.device != rank()->device()) return call();
  Driver& driver = *rank()->driver();
  lend_results(stream);
  if (const std::optional<StreamView>& producer = tensors.producer()) {
    if (driver.is_capturing(*producer)) {
      fail(ErrorCode::Misuse, "rank ", rank()->index(), ": its tensors' current stream is being ",
           "captured, so a call on another would be missing from the graph [escaped-work]");
    }
    driver.record_event(*producer, produced_.view());
    driver.wait_event(stream, produced_.view());
  }
  try {
    call();
  } catch (...) {
    mark_last_call(tensors);  // some of it may have been launched
    throw;
  }
  mark_last_call(tensors);
}

void OrderedRank::mark_last_call(TensorImport& tensors) {
  Driver& driver = *rank()->driver();
  const StreamView stream = tensors.stream();
  if (rank()->device_info().is_virtual) return driver.synchronize(stream);
  driver.record_event(stream, last_call_.view());
  last_stream_ = stream.handle;
  while (!held_.empty() && driver.has_completed(held_.front().until.view())) held_.pop_front();
  std::vector<std::shared_ptr<void>> unordered = tensors.take_unordered();
  if (unordered.empty()) return;
  held_.push_back({Event(rank()->driver(), rank()->device()), std::move(unordered)});
  driver.record_event(stream, held_.back().until.view());
}

void OrderedRank::lend_results(StreamView stream) {
  Driver& driver = *rank()->driver();
  refuse_if_inherited(driver);
  if (rank()->device_info().is_virtual || stream.handle == last_stream_) return;
  if (!driver.is_capturing(stream)) driver.wait_event(stream, last_call_.view());
}

void OrderedRank::alone(const std::function<void()>& call) {
  const auto claimed = claim();
  if (!CaptureContext::active()) lend_results(rank()->stream());
  call();
}

void OrderedRank::lend_to_engine() {
  alone([&] { has_engine_ = true; });
}

void OrderedRank::collectively(const std::function<void()>& call) {
  alone([&] { member_.collectively(call); });
}

}  // namespace draftgraph::python
