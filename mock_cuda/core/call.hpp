#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "core/status.hpp"
#include "rules/observed.hpp"
#include "rules/reporter.hpp"
#include "rules/wording.hpp"

namespace draftgraph::mock {

using rules::CallSite;
using rules::Finding;
using rules::Report;
using rules::Reporter;
namespace wording = rules::wording;
struct Stream;

// The values are cudaStreamCaptureMode's.
enum class CaptureMode : std::uint8_t { Global, ThreadLocal, Relaxed };

// What CUDA keeps for each host thread.
struct HostThread {
  int number = 0;
  int device = 0;
  CaptureMode mode = CaptureMode::Global;
  std::map<int, std::shared_ptr<Stream>> own_streams;  // the per-thread default stream, by device
};

// Keeps one copy of each call site, so that sites can be held and compared as pointers.
class CallSites {
 public:
  explicit CallSites(bool with_frames) : with_frames_(with_frames) {}
  const CallSite* here(std::string_view call);

 private:
  bool with_frames_;
  std::set<CallSite> sites_;
};

// One call into the model. It holds the model's lock except while it waits.
class Call {
 public:
  Call(std::string_view name, HostThread& thread, std::unique_lock<std::mutex>& lock,
       CallSites& sites)
      : name_(name), thread_(thread), lock_(lock), sites_(sites) {}

  std::string_view name() const { return name_; }
  HostThread& thread() const { return thread_; }
  std::unique_lock<std::mutex>& lock() const { return lock_; }
  // Walks the stack on first use, so only the calling thread may be the first.
  const CallSite* site() { return site_ != nullptr ? site_ : site_ = sites_.here(name_); }
  rules::CallRecord record() {
    return {site(), thread_.number, thread_.mode == CaptureMode::Relaxed};
  }

 private:
  std::string_view name_;
  HostThread& thread_;
  std::unique_lock<std::mutex>& lock_;
  CallSites& sites_;
  const CallSite* site_ = nullptr;
};

}  // namespace draftgraph::mock
