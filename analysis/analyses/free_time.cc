#include "analysis/analyses/free_time.h"

#include "analysis/why/causes.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

using why::Cause;

constexpr size_t kMaxCausesOfAStep = 8;

// Spans of those kinds that have one of `parts` in their names, or any name if there is none.
struct Activity {
  std::vector<Kind> kinds;
  std::vector<std::string_view> parts;
  Intervals moments;

  bool Includes(Kind kind, const std::string& name) const {
    const auto is_in_name = [&](std::string_view part) { return ContainsAny(name, {part}); };
    return std::ranges::count(kinds, kind) > 0 &&
           (parts.empty() || std::ranges::any_of(parts, is_in_name));
  }
};

// When the host did what. It takes one pass, since there may be ten million spans.
struct HostActivities {
  Activity collecting{{Kind::kGarbageCollection}};
  Activity loading{{Kind::kAnnotation, Kind::kOperator}, {"dataloader"}};
  Activity compiling{{Kind::kAnnotation, Kind::kRuntime}, {"dynamo_timed", "aclopcompile"}};
  Activity allocating{{Kind::kRuntime}, {"malloc", "free"}};
  Activity synchronising{{Kind::kRuntime}, {"synchronize", "memcpy"}};
  Activity launching{{Kind::kOperator}};

  explicit HostActivities(const Profile& profile) {
    std::vector<std::pair<std::optional<Kind>, std::vector<Activity*>>> by_name(
        profile.names.size());
    for (const Span& span : profile.on_host) {
      auto& [kind, activities] = by_name[span.name];
      if (std::exchange(kind, span.kind) != span.kind) {
        activities = {&collecting, &loading, &compiling, &allocating, &synchronising, &launching};
        std::erase_if(activities, [&](const Activity* each) {
          return !each->Includes(span.kind, profile.NameOf(span));
        });
      }
      for (Activity* each : activities) each->moments.Add(span.start, span.end);
    }
  }
};

// A host that has waited for its device has nothing queued, so the device then waits for it.
Intervals GapsAfterSynchronising(const Intervals& waits, const Intervals& free) {
  Intervals gaps;
  for (const auto& [start, end] : free.parts()) {
    if (waits.UsWithin(start - 1, start) > 0) gaps.Add(start, end);
  }
  return gaps;
}

bool IsJobsOwn(const std::string& function) {
  return !StartsWithAny(function, {"<built-in", "<frozen", "nn.module", "torch/", "torch_npu/"}) &&
         !ContainsAny(function, {"npushim", "/torch/"});
}

// Visits the moments at which each of `spans` was the innermost that `is_wanted`, in order.
void ForEachInnermost(const std::deque<Span>& spans, auto is_wanted, auto visit) {
  std::vector<const Span*> open;
  Ns at = INT64_MIN;
  const auto advance_to = [&](Ns time) {
    for (; !open.empty(); open.pop_back()) {
      const Ns end = std::min(open.back()->end, time);
      if (end > at) visit(open.back()->name, std::exchange(at, end), end);
      if (open.back()->end > time) break;
    }
    at = std::max(at, time);
  };
  for (const Span& span : spans) {
    if (!is_wanted(span)) continue;
    advance_to(span.start);
    open.push_back(&span);
  }
  advance_to(INT64_MAX);
}

class FreeTimeSearch {
 public:
  FreeTimeSearch(const Profile& profile, const std::vector<StepWindow>& windows, Intervals free)
      : profile_(profile), windows_(windows), rest_(std::move(free)), causes_(windows.size()) {}

  // Each of these explains only what no earlier one has.
  void Explain(Cause cause, const std::string& phrase, const Intervals& moments) {
    Add(cause, phrase, rest_.Take(moments));
  }

  void ExplainByName(const std::deque<Span>& spans, auto is_wanted) {
    std::map<Name, Intervals> by_name;
    Intervals all;
    const auto is_stepping = [&](const Span& span) {
      return span.track == profile_.stepping_track.value_or(spans.front().track) && is_wanted(span);
    };
    ForEachInnermost(spans, is_stepping, [&](Name name, Ns start, Ns end) {
      rest_.ForEachWithin(start, end, [&](Ns from, Ns to) { by_name[name].Add(from, to); });
      all.Add(start, end);
    });
    rest_.Take(all);
    for (const auto& [name, moments] : by_name)
      Add(Cause::kHostCode, "in " + Printable(profile_.names[name]), moments);
  }

  std::vector<FreeCauses> Finish() {
    for (FreeCauses& causes : causes_) {
      causes = JoinCauses(std::move(causes));
      causes.resize(std::min(causes.size(), kMaxCausesOfAStep));
      causes.shrink_to_fit();
    }
    return std::move(causes_);
  }

 private:
  void Add(Cause cause, const std::string& phrase, const Intervals& moments) {
    for (const auto& [start, end] : moments.parts()) {
      auto window = std::ranges::upper_bound(windows_, start, {}, &StepWindow::end);
      for (; window != windows_.end() && window->start - window->preparing < end; ++window) {
        FreeCauses& causes = causes_[window - windows_.begin()];
        if (causes.empty() || causes.back().phrase != phrase) causes.push_back({cause, phrase});
        causes.back().us += ToMicroseconds(std::min(end, window->end) -
                                           std::max(start, window->start - window->preparing));
      }
    }
  }

  const Profile& profile_;
  const std::vector<StepWindow>& windows_;
  Intervals rest_;
  std::vector<FreeCauses> causes_;
};

}  // namespace

std::vector<FreeCauses> ExplainFreeTime(const Profile& profile,
                                        const std::vector<StepWindow>& windows, Intervals free) {
  const HostActivities host(profile);
  const Intervals after_synchronising = GapsAfterSynchronising(host.synchronising.moments, free);
  FreeTimeSearch search(profile, windows, std::move(free));
  const auto explain = [&](Cause cause, const Activity& activity) {
    search.Explain(cause, why::PhraseFor(cause), activity.moments);
  };
  explain(Cause::kGarbageCollection, host.collecting);
  explain(Cause::kDataLoader, host.loading);
  explain(Cause::kCompilation, host.compiling);
  search.Explain(Cause::kMemory, "allocating or freeing device memory", host.allocating.moments);
  if (profile.platform != Platform::kCpu) {
    search.Explain(Cause::kHostCode, kCopyingPhrase, host.synchronising.moments);
    search.Explain(Cause::kHostCode, kLaunchingPhrase, host.launching.moments);
  }
  search.ExplainByName(profile.functions,
                       [&](const Span& span) { return IsJobsOwn(profile.NameOf(span)); });
  search.ExplainByName(profile.on_host, [&](const Span& span) {
    return span.kind == Kind::kAnnotation && !profile.NameOf(span).starts_with("Batch: ");
  });
  search.Explain(Cause::kHostCode, "in Python code after a synchronisation", after_synchronising);
  return search.Finish();
}

FreeCauses JoinCauses(FreeCauses causes) {
  std::ranges::stable_sort(causes, {}, &FreeCause::phrase);
  FreeCauses joined;
  for (FreeCause& each : causes) {
    if (!joined.empty() && joined.back().phrase == each.phrase) {
      joined.back().us += each.us;
    } else {
      joined.push_back(std::move(each));
    }
  }
  std::ranges::stable_sort(joined, std::greater(), &FreeCause::us);
  return joined;
}

}  // namespace npud::analysis
