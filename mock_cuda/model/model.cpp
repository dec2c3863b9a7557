#include "model/model.hpp"

#include <atomic>

#include "draftgraph/internal/fail.hpp"
#include "scoped_value.hpp"

namespace draftgraph::mock {
namespace {

thread_local bool inside_a_call = false;

// Unlike std::thread::id, never reused.
std::uint64_t this_thread_key() {
  static std::atomic<std::uint64_t> count = 0;
  thread_local const std::uint64_t key = ++count;  // NOLINT(readability-identifier-naming)
  return key;
}

CpuModelOptions checked(const CpuModelOptions& options) {
  if (options.devices < 1 || options.devices > CpuModelOptions::kMaxDevices) {
    fail(ErrorCode::InvalidInput, "the CPU model has 1 to ", CpuModelOptions::kMaxDevices,
         " devices, not ", options.devices);
  }
  if (options.patience.count() <= 0 || options.patience > std::chrono::hours(24)) {
    fail(ErrorCode::InvalidInput, "the CPU model's patience is 1 ms to a day, not ",
         options.patience.count(), " ms");
  }
  return options;
}

}  // namespace

Model::Model(const CpuModelOptions& model_options, Reporter::Sink sink, bool with_frames)
    : sites_(with_frames),
      options(checked(model_options)),
      reporter(std::move(sink)),
      memory(options.devices, options.memory, options.integrated),
      scheduler(options.devices, options.seed, executor),
      waiting(scheduler, reporter, options.patience) {}

Outcome Model::inspect(std::string_view name, const std::function<void(Call&)>& body) {
  if (HostFunctions::inside_one() || inside_a_call) {
    return {Status::NotPermitted, "a host function or a twin may not call CUDA"};
  }
  const ScopedValue inside(inside_a_call, true);
  std::unique_lock lock(mutex_);
  Call current(name, threads_[this_thread_key()], lock, sites_);
  try {
    body(current);
  } catch (const Outcome& refusal) {
    return refusal;
  }
  return {};
}

Outcome Model::release(std::string_view name, const std::function<void(Call&)>& body) {
  return inspect(name, [&](Call& current) {
    waiting.begin_call(current);
    if (current.thread().number == 0) current.thread().number = ++thread_count_;
    body(current);
    waiting.end_call();
  });
}

Outcome Model::call(std::string_view name, const std::function<void(Call&)>& body) {
  return release(name, [&](Call& current) {
    check_planned_failures(name);
    body(current);
  });
}

void Model::fail_call(std::string_view name, std::uint64_t nth) {
  planned_failures_.emplace_back(name, nth);
}

void Model::check_planned_failures(std::string_view name) {
  for (auto& [planned, countdown] : planned_failures_) {
    if (planned.empty() || planned == name) --countdown;
  }
  if (std::erase_if(planned_failures_, [](const auto& plan) { return plan.second == 0; }) == 0)
    return;
  const bool allocates = name.find("lloc") != std::string_view::npos;
  refuse(allocates ? Status::OutOfMemory : Status::Unknown, "it was made to fail");
}

void Model::check_device(int device) const {
  if (device < 0 || device >= options.devices)
    refuse(Status::InvalidDevice, "there is no such device");
  if (scheduler.is_dead(device)) refuse(Status::LaunchFailure, "the device has died");
}

void Model::check_device_work(int device) const {
  check_device(device);
  if (const Fault& fault = scheduler.fault_on(device)) refuse(Status::LaunchFailure, *fault);
}

Work Model::new_work(Call& call, WorkKind kind, std::string op, int device) {
  return new_work(call.site(), kind, std::move(op), device);
}

Work Model::new_work(const CallSite* site, WorkKind kind, std::string op, int device) {
  return {kind, &*labels_.insert({std::move(op), site}).first, device};
}

void Model::refuse_wrong_device(Call& call, std::string_view what, const Stream& stream) {
  const Finding finding = rules::misplaced_work(call.site(), what, stream.name());
  reporter.report(finding);
  refuse(Status::InvalidHandle, finding.message);
}

}  // namespace draftgraph::mock
