#include "daemon/metrics/exposition.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <set>

#include "analysis/why/why.h"
#include "common/api/capture_state.h"
#include "common/api/endings.h"
#include "common/api/status.h"
#include "daemon/calls/records.h"
#include "daemon/system/counters.h"

namespace npud {
namespace {

constexpr size_t kMaxExposedRanks = 2048;
constexpr double kSecondsOfADeath = 3600;

std::string Label(const char* name, const std::string& value) {
  return absl::StrCat(
      name, "=\"", absl::StrReplaceAll(Printable(value), {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
}

// Prometheus keeps "job" for itself.
std::string RankLabels(const v1::Process& process) {
  return Label("job_key", process.job()) + "," + Label("rank", absl::StrCat(process.rank())) +
         (process.has_role() ? "," + Label("role", process.role()) : "") +
         (process.has_group() ? "," + Label("group", process.group()) : "");
}

// Keeps the samples of a metric together, as the format requires.
class Exposition {
 public:
  void Add(const std::string& name, const char* help, const std::string& labels, double value) {
    std::string& text = families_[name];
    if (text.empty()) {
      text = absl::StrCat("# HELP ", name, " ", help, "\n# TYPE ", name,
                          name.ends_with("_total") ? " counter\n" : " gauge\n");
    }
    absl::StrAppend(&text, name, labels.empty() ? "" : "{" + labels + "}", " ", FormatNumber(value),
                    "\n");
  }

  std::string Text() const {
    std::string text;
    for (const auto& [name, family] : families_) text += family;
    return text;
  }

 private:
  std::map<std::string, std::string> families_;
};

void ExposeRank(const v1::Process& process, const std::string& labels, Exposition& out) {
  out.Add("npud_rank_steps_total", "Finished steps.", labels, static_cast<double>(process.step()));
  if (process.has_seconds_since_step()) {
    out.Add("npud_rank_since_step_seconds", "Time since the last step.", labels,
            process.seconds_since_step());
  }
  if (process.has_idle())
    out.Add("npud_rank_idle", "1 while the rank waits for work.", labels, process.idle() ? 1 : 0);
  if (!process.has_step_times()) return;
  const v1::StepTimes& times = process.step_times();
  for (const auto& [stat, seconds] :
       {std::pair("last", *times.latest_s().rbegin()), std::pair("median", times.median_s()),
        std::pair("p99", times.p99_s())}) {
    out.Add("npud_rank_step_seconds", "Duration of the latest 512 steps.",
            labels + "," + Label("stat", stat), seconds);
  }
  out.Add("npud_rank_stalled",
          "1 if the time since the last step is over both 10 s and 10 times the median step time.",
          labels, times.stalled() ? 1 : 0);
  if (times.has_slowdown()) {
    out.Add("npud_rank_slowdown_ratio",
            "Duration of the latest steps divided by that of earlier steps.", labels,
            times.slowdown());
  }
}

void ExposeRanks(const v1::HostStatus& status, Exposition& out) {
  std::set<std::string> exposed;
  double omitted = 0;
  for (const v1::Process& process : status.processes()) {
    if (!process.default_target() || !process.has_step()) continue;
    const std::string labels = RankLabels(process);
    if (exposed.size() < kMaxExposedRanks && exposed.insert(labels).second) {
      ExposeRank(process, labels, out);
    } else {
      ++omitted;
    }
  }
  out.Add("npud_ranks_omitted",
          "Processes that have no metrics, because they are over the limit or have the same job "
          "and rank as another.",
          "", omitted);
}

// As 'npuctl why' would say on this host alone.
void ExposeLostTime(CoreClient& core, Exposition& out) {
  v1::GetRecordsRequest request;
  request.set_max_spans(512);
  const auto list = CollectRecords(core, {.sees_all_jobs = true}, request);
  if (!list.ok()) return;
  std::vector<const v1::Record*> records;
  for (const v1::Record& record : list->records()) records.push_back(&record);
  std::map<std::pair<std::string, why::Cause>, double> lost;
  for (const why::Answer& answer : why::Explain(records, {})) {
    for (const why::Finding& finding : answer.findings)
      lost[{answer.job, finding.cause}] += finding.lost_s;
  }
  for (const auto& [key, seconds] : lost) {
    out.Add("npud_job_lost_seconds",
            "Time lost in the last 10 minutes, based only on the ranks of this host.",
            Label("job_key", key.first) + "," + Label("cause", NameOf(key.second)),
            std::min(seconds, why::Options().last_s));
  }
}

void ExposeDeaths(CoreClient& core, Exposition& out) {
  const auto [ended, deaths] = core.OnLoop([&] {
    return std::pair(core.ended().VisibleTo({.sees_all_jobs = true}), core.ended().deaths());
  });
  out.Add("npud_rank_deaths_total", "Ranks that crashed, failed or were killed.", "",
          static_cast<double>(deaths));
  std::set<std::string> died;
  for (const auto& [header, read_rest] : ended) {
    if (!IsDeath(header.ending()) || header.ending().ago_s() > kSecondsOfADeath) continue;
    died.insert(RankLabels(header.process()));
  }
  for (const std::string& labels : died)
    out.Add("npud_rank_died", "1 for an hour after a rank has died.", labels, 1);
}

}  // namespace

std::string RenderMetrics(CoreClient& core, const Expiries& expiries) {
  Exposition out;
  Counters& counters = GlobalCounters();
  ExposeRanks(core.Status({.sees_all_jobs = true}, true), out);
  ExposeLostTime(core, out);
  ExposeDeaths(core, out);
  auto [outcomes, records] =
      core.OnLoop([&] { return std::pair(core.core().CountOutcomes(), counters.records); });
  for (const auto state : {v1::DONE, v1::PARTIAL, v1::FAILED, v1::REFUSED, v1::CANCELLED}) {
    out.Add("npud_captures_total", "Captures that have ended on this host.",
            Label("outcome", StateName(state)), static_cast<double>(outcomes[state]));
  }
  for (const auto& [what, count] : {std::pair("request", counters.refused_requests.load()),
                                    std::pair("connection", counters.refused_connections.load()),
                                    std::pair("limit", counters.refused_over_limit.load())}) {
    out.Add("npud_refusals_total",
            "Requests that armed no rank, failed TLS connections, and refusals because of a limit.",
            Label("what", what), static_cast<double>(count));
  }
  for (const auto& [series, total] : records) {
    const std::string labels = Label("kind", series.first) + "," + Label("device", series.second);
    out.Add("npud_monitor_records_total", "Records from npu-monitor.", labels,
            static_cast<double>(total.count));
    out.Add("npud_monitor_duration_total",
            "Total duration of the records from npu-monitor, in the plugin's unit.", labels,
            total.duration);
  }
  for (const auto& [file, seconds] : expiries) {
    out.Add("npud_certificate_expiry_timestamp_seconds", "When a certificate in use expires.",
            Label("file", file), static_cast<double>(seconds));
  }
  out.Add("npud_build_info", "The daemon's version.", Label("version", NPUD_VERSION), 1);
  return out.Text();
}

}  // namespace npud
