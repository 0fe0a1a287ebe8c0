// What the lengths of a process's steps say about it.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "daemon/core/process.h"

namespace npud {

// Nothing before the first timed step. `process` has how far the step in progress is.
std::optional<v1::StepTimes> DescribeSteps(const StepReader::History& history,
                                           const v1::Process& process);

// Of an engine's step in progress, for its size; 0 if that is not known.
double UsualSecondsOfOpenStep(const StepReader::History& history);

// Notices when steps stay slower than they have lately been, by more than the job's own unevenness
// explains. A streak of slow steps shows a sudden slowdown at once. The means of blocks of steps
// show a gradual or intermittent one.
class SlowdownDetector {
 public:
  struct Slowdown {
    int64_t steps = 0;
    double mean_seconds = 0;
    double baseline_seconds = 0;
  };

  explicit SlowdownDetector(double factor);

  // Takes the steps that are new in `history`. Those that a capture has touched are passed over.
  // An engine's steps are taken as if they all had one size.
  void Observe(const StepReader::History& history, bool in_capture);
  // Forgets the steps so far. The new baseline is a long one, so that a job whose slow steps come
  // and go is not reported again.
  void Relearn();

  // One that has reached the factor, has lasted for 2 s, and still goes on. Nothing in a capture.
  std::optional<Slowdown> slowdown() const;
  // How many times slower the steps are, however briefly. 1 if they are not clearly slower.
  double Ratio() const;

 private:
  struct Baseline {
    double seconds = 0;
    double slow_seconds = 0;  // A longer step is slow.
    int64_t least_slow_steps = 0;
  };
  struct Streak {
    int64_t slow = 0;
    int64_t normal = 0;
    int64_t normal_in_a_row = 0;
    double seconds = 0;
    double longest = 0;
  };

  void AddToStreak(double seconds);
  void AddToBlocks(double seconds);
  Baseline LearnBaseline() const;
  // The largest clear rise of the latest blocks over all the earlier ones.
  std::optional<Slowdown> FindRise(double least_factor, double least_seconds) const;

  double factor_;
  double sized_step_seconds_ = 0;  // Stands for a step that is as long as is usual for its size.
  uint64_t next_step_ = 0;
  bool in_capture_ = false;
  size_t least_baseline_steps_;

  std::deque<double> steps_;
  std::optional<Baseline> baseline_;  // It does not change during a streak.
  size_t steps_since_baseline_ = 0;
  Streak streak_;

  std::vector<double> blocks_;  // The mean step of each, oldest first.
  size_t steps_per_block_;
  size_t open_block_steps_ = 0;
  double open_block_seconds_ = 0;
};

}  // namespace npud
