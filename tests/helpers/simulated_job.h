// Simulated jobs, sampled as the recorder samples them.
#pragma once

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "analysis/why/why.h"

namespace npud::why {

// Each is a stack of one function below <module>.
enum SimulatedPlace {
  kForward = 2,
  kAllReduce,
  kLoading,
  kTokenize,
  kItem,
  kPickle,
  kLayer,
  kBarrier
};

struct Phase {
  SimulatedPlace place;
  v1::Activity activity;
  double seconds = 0;
};
using Work = std::function<std::vector<Phase>(int rank, int step)>;

class SimulatedJob {
 public:
  // Ranks do their work, and then wait at `wait` for the last of them, and for `link_s` more.
  SimulatedJob(
      int ranks, unsigned seed, int steps, const Work& work,
      const std::function<double(int)>& link_s = [](int) { return 0.005; },
      Phase wait = {kAllReduce, v1::ACTIVITY_LOCK})
      : records(ranks), random_(seed) {
    for (int rank = 0; rank < ranks; ++rank) Describe(records[rank], rank, ranks);
    for (int step = 0; step < steps; ++step) {
      std::vector<std::vector<Phase>> phases;
      std::vector<double> busy_s(ranks);
      for (int rank = 0; rank < ranks; ++rank) {
        for (Phase& phase : phases.emplace_back(work(rank, step))) {
          busy_s[rank] += phase.seconds *= std::uniform_real_distribution(0.95, 1.05)(random_);
        }
      }
      const double wall_s = std::ranges::max(busy_s) + link_s(step);
      for (int rank = 0; rank < ranks; ++rank) {
        phases[rank].push_back({wait.place, wait.activity, wall_s - busy_s[rank]});
        AddStep(records[rank], step, wall_s, phases[rank]);
      }
    }
  }

  void Hang(int rank, SimulatedPlace place, v1::Activity activity) {
    records[rank].mutable_process()->set_seconds_since_step(12);
    v1::Record::Latest& latest = *records[rank].mutable_latest();
    latest.set_stack(place);
    latest.set_activity(activity);
    latest.set_unchanged_s(12);
  }

  Answer Explain() const {
    std::vector<const v1::Record*> pointers;
    for (const v1::Record& record : records) pointers.push_back(&record);
    return why::Explain(pointers, {}).at(0);
  }

  std::vector<v1::Record> records;

 private:
  static void Describe(v1::Record& record, int rank, int ranks) {
    record.mutable_process()->set_rank(rank);
    record.mutable_process()->set_world_size(ranks);
    record.mutable_process()->set_seconds_since_step(0);
    for (const auto& [name, file] :
         {std::pair("<module>", "train.py"),
          {"forward", "train.py"},
          {"all_reduce", "/site-packages/torch/distributed/distributed_c10d.py"},
          {"__next__", "/site-packages/torch/utils/data/dataloader.py"},
          {"tokenize", "train.py"},
          {"report", "train.py"},
          {"_tensor_to_object", "/site-packages/torch/distributed/distributed_c10d.py"},
          {"_call_impl", "/site-packages/torch/nn/modules/module.py"},
          {"wait", "/lib/python3.11/multiprocessing/synchronize.py"}}) {
      for (const int number :
           {record.frames().empty() ? 0 : 1, record.texts_size(), record.texts_size() + 1, 1})
        record.add_frames(number);
      record.add_texts(name);
      record.add_texts(file);
    }
  }

  void AddStep(v1::Record& record, int step, double wall_s, const std::vector<Phase>& phases) {
    constexpr double kPeriodS = 0.03;
    v1::Record::Span& span = *record.add_spans();
    span.set_first_step(step);
    span.set_steps(1);
    span.set_wall_us(std::llround(wall_s * 1e6));
    span.set_end_us(record.age_us() + span.wall_us());
    record.set_age_us(span.end_us());
    record.mutable_process()->set_step(step + 1);
    double next_s = std::uniform_real_distribution(0.0, kPeriodS)(random_);
    for (const Phase& phase : phases) {
      int64_t count = 0;
      for (next_s -= phase.seconds; next_s < 0; next_s += kPeriodS) ++count;
      for (const int64_t number :
           {int64_t{phase.place}, int64_t{phase.activity}, count, count * 30'000})
        span.add_samples(number);
    }
  }

  std::mt19937 random_;
};

inline Phase Forward(double seconds) { return {kForward, v1::ACTIVITY_NATIVE, seconds}; }
inline const Work kSteady = [](int, int) { return std::vector{Forward(0.1)}; };

inline std::string Verdict(const Answer& answer) {
  std::string text = NameOf(answer.state);
  for (const Finding& finding : answer.findings)
    text += std::string(" ") + NameOf(finding.cause) + " " +
            (finding.ranks.empty() ? "{}" : "{ " + absl::StrJoin(finding.ranks, ", ") + " }");
  return text;
}

}  // namespace npud::why
