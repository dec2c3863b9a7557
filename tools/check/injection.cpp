// The library that the driver loads into each process of a program under `draftgraph check`.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>

#include "check/call_sites.hpp"
#include "check/checker.hpp"
#include "check/queries.hpp"
#include "check/recording.hpp"
#include "check/refusals.hpp"
#include "check/subscription.hpp"
#include "draftgraph/internal/fail.hpp"
#include "scoped_value.hpp"
#include "sim/report_file.hpp"

namespace draftgraph::check {
namespace {

struct ThreadState {
  int number = 0;
  bool is_in_callback = false;  // our own queries come back to us
  const char* runtime_call = nullptr;
  // Zero if that call's exit is sure to be reported; otherwise, the period that it began in.
  std::uint64_t runtime_call_period = 0;
  Address releasing = 0;
};
thread_local ThreadState this_thread;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

class Watcher {
 public:
  Watcher(CUpti_CallbackFunc callback, sim::ReportFile reports)
      : reports_(std::move(reports)),
        recording_(setting("DRAFTGRAPH_CHECK_RECORDING")),
        subscription_(callback) {}

  void start() {
    const std::scoped_lock lock(mutex_);
    watch_what_is_needed();
  }

  void runtime_call(const CUpti_CallbackData& data) const {
    this_thread.runtime_call = data.callbackSite == CUPTI_API_ENTER ? data.functionName : nullptr;
    this_thread.runtime_call_period =
        Subscription::scope_of(data.functionName) == Scope::Lifetimes ? 0 : period_.load();
  }

  void driver_call(CUpti_CallbackId id, const CUpti_CallbackData& data) {
    const Function& function = subscription_.function(id);
    if (data.callbackSite == CUPTI_API_ENTER) return before(function, data);
    const int result = *static_cast<const CUresult*>(data.functionReturnValue);
    if ((result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY) &&
        only_errors_matter(function)) {
      return;
    }
    DriverCall call = describe(function, data, result);
    add_outcome(call, data);
    judge_and_report(call);
  }

  void note_failure(const std::exception& error) const {
    reports_.note(concat("failed: ", error.what()));
  }

 private:
  bool is_capturing() const { return scope_ == Scope::Everything; }

  bool only_errors_matter(const Function& function) const {
    if (function.action == Action::WaitForEvent) return !is_capturing();
    return function.action == Action::Other || function.action == Action::UseStream ||
           function.action == Action::UseEvent || function.action == Action::AskAboutCapture ||
           function.action == Action::WaitForDevice;
  }

  void before(const Function& function, const CUpti_CallbackData& data) {
    if (function.action == Action::Replay) {
      DriverCall call = describe(function, data, CUDA_SUCCESS);
      call.op.clear();
      judge_and_report(call);
    } else if (function.action == Action::BeginCapture) {
      const std::scoped_lock lock(mutex_);
      ++captures_beginning_;
      watch_what_is_needed();
    } else if (function.action == Action::Release) {
      this_thread.releasing = describe(function, data, CUDA_SUCCESS).address;
      const std::scoped_lock lock(mutex_);
      releasing_.insert(this_thread.releasing);
    }
  }

  void watch_what_is_needed() {
    Scope needed = Scope::Lifetimes;
    if (checker_.needs_replays() || !recording_.empty()) needed = Scope::Replays;
    if (checker_.is_capturing() || captures_beginning_ > 0) needed = Scope::Everything;
    const Scope before = scope_.exchange(needed);
    if (needed == before) return;
    subscription_.watch(needed);
    if (needed < before) ++period_;
  }

  std::string name_of(const CUpti_CallbackData& data) const {
    const std::uint64_t period = this_thread.runtime_call_period;
    const bool is_in_runtime =
        this_thread.runtime_call != nullptr && (period == 0 || period == period_);
    const std::string_view name = is_in_runtime ? this_thread.runtime_call : data.functionName;
    return std::string(name.substr(0, name.find('_', 2)));  // without _v2 or _ptsz
  }

  DriverCall describe(const Function& function, const CUpti_CallbackData& data, int result) {
    if (this_thread.number == 0) this_thread.number = ++thread_count_;
    DriverCall call{.name = name_of(data), .result = result, .thread = this_thread.number};
    call.device = current_device();
    function.decode(data.functionParams, call);
    return call;
  }

  void add_outcome(DriverCall& call, const CUpti_CallbackData& data) const {
    if (call.action == Action::Replay) call.action = Action::Work;
    if (call.op == kKernelOp) call.op = kernel_name(data.symbolName);
    if (is_capturing()) {
      ask_about_stream(call);
      call.relaxed = is_thread_relaxed();
    }
    if (call.result == CUDA_SUCCESS &&
        (call.action == Action::Instantiate || call.action == Action::Update)) {
      call.nodes = nodes_of(call.graph);
    }
  }

  // A call can feel the effect of another thread's before that thread comes back to tell us of it.
  bool is_ahead_of_its_cause(const DriverCall& call) {
    if (call.action == Action::Allocate && call.address != 0 && releasing_.contains(call.address))
      return true;
    if (call.action == Action::BeginCapture || !is_capture_error(call.result)) return false;
    return captures_beginning_ > 0 || checker_.lacks_culprit(call);
  }

  void judge_and_report(const DriverCall& call) {
    constexpr std::chrono::seconds kPatience{1};
    std::unique_lock lock(mutex_);
    judged_.wait_for(lock, kPatience, [&] { return !is_ahead_of_its_cause(call); });
    if (!recording_.empty()) std::ofstream(recording_, std::ios::app) << to_line(call) + '\n';
    checker_.take(call);
    if (call.action == Action::BeginCapture) --captures_beginning_;
    if (call.action == Action::Release) releasing_.erase(this_thread.releasing);
    judged_.notify_all();
    watch_what_is_needed();
    const std::vector<rules::Report> found = std::exchange(unwritten_, {});
    lock.unlock();  // writing takes the loader's lock
    for (const rules::Report& report : found) reports_.write(report);
  }

  sim::ReportFile reports_;
  std::string recording_;
  std::atomic<int> thread_count_ = 0;
  std::atomic<Scope> scope_ = Scope::Nothing;
  std::atomic<std::uint64_t> period_ = 1;  // ends whenever the scope narrows

  std::mutex mutex_;
  std::condition_variable judged_;
  int captures_beginning_ = 0;
  std::set<Address> releasing_;
  CallSites sites_;
  std::vector<rules::Report> unwritten_;
  Checker checker_{[this](const DriverCall& call) { return sites_.here(call.name); },
                   [this](const rules::Report& report) { unwritten_.push_back(report); }};
  Subscription subscription_;
};

// Never destroyed: CUDA is called from static destructors.
Watcher* watcher = nullptr;

void CUPTIAPI on_call(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                      const void* details) {
  if (this_thread.is_in_callback) return;
  const auto& data = *static_cast<const CUpti_CallbackData*>(details);
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) return watcher->runtime_call(data);
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API) return;
  const ScopedValue inside(this_thread.is_in_callback, true);
  try {
    watcher->driver_call(id, data);
  } catch (const std::exception& error) {
    watcher->note_failure(error);
  }
}

}  // namespace
}  // namespace draftgraph::check

// NOLINTNEXTLINE(readability-identifier-naming): the driver looks for this name
extern "C" int InitializeInjection() {
  using namespace draftgraph::check;
  if (watcher != nullptr) return 1;
  const draftgraph::sim::ReportFile reports(setting("DRAFTGRAPH_CHECK_REPORTS"));
  try {
    watcher = new Watcher(on_call, reports);
    watcher->start();
    reports.note("started");
  } catch (const std::exception& error) {
    reports.note(draftgraph::concat("failed: ", error.what()));
  }
  return 1;
}
