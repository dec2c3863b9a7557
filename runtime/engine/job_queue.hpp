#pragma once

#include "engine/job.hpp"
#include "sampling/commit.hpp"

namespace draftgraph {

// The moments of a job that the device times. A pass with prompts lasts from Drafted to Ended.
enum class Mark : std::uint8_t { Began, Drafted, Verified, Accepted, Ended };

// What a job leaves for the host.
struct JobReport {
  Buffer marks;       // a uint64 for each Mark
  Buffer first_rows;  // of the logits, where they are ragged
  kernels::RoundRecord round;
};

// Carries entries to a rank's device and results back, for jobs that overlap on the host. A graph's
// addresses are fixed, so the device counts the jobs and picks each one's place in a pinned ring.
class JobQueue {
 public:
  // `drafts` gives the shapes of a drafter's outputs, and is empty without one.
  JobQueue(Rank& rank, int max_batch, const DraftOutputs& drafts);

  // A round's launches begin with open(), which gives a Sequence for each entry. Every job leaves
  // its results in report(), and ends with publish().
  Buffer open(Recorder& recorder, const Buffer& states, int batch) const;
  // The same Sequences again, for a job's later graph.
  Buffer gather(Recorder& recorder, const Buffer& states, int batch) const;
  void mark(Recorder& recorder, Mark moment) const;
  const JobReport& report() const noexcept { return report_; }
  void publish(Recorder& recorder) const;

  bool has_entries(const Job& job) const { return job.entries == entries_; }
  // Enqueue exactly one job between these two. `rows` counts its padding. Neither waits.
  void begin(const Job& job, int rows, bool is_ragged);
  void end(int graphs);

  // Waits for the oldest job that has not been taken.
  JobResult take();
  // Before the first job, for last_round_ms().
  void time_rounds() noexcept { timed_ = true; }
  std::optional<double> last_round_ms() const noexcept { return last_round_ms_; }
  // Forgets the jobs that have not been taken. The stream must be idle.
  void clear();

 private:
  struct Place {
    JobReport report;  // in the ring
    Event began;
    Event ended;
    int entries = 0;
    int draws = 0;
    int rows = 0;
    int prompt_rows = 0;
    int graphs = 0;
    bool is_ragged = false;
  };

  Rank& rank_;
  int max_batch_;
  bool timed_ = false;
  Buffer entry_words_;  // int32: every entry's slot, and then every entry's end
  std::optional<std::vector<BatchEntry>> entries_;  // what that holds once the stream has caught up
  Buffer report_memory_;
  JobReport report_;
  Buffer ring_;
  Buffer next_place_;  // a uint32 on the device
  std::vector<Place> places_;
  std::uint64_t begun_ = 0;
  std::uint64_t taken_ = 0;
  std::optional<double> last_round_ms_;
};

}  // namespace draftgraph
