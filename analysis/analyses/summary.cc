#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <future>
#include <map>
#include <mutex>

#include "analysis/analyses/operators.h"
#include "analysis/analyses/verdict_report.h"
#include "analysis/analyze.h"
#include "analysis/readers/sources.h"

namespace npud::analysis {
namespace {

constexpr size_t kTopCount = 10;
constexpr size_t kSummaryRows = 24;

Json TopJson(const Totals& totals) {
  Json list = Json::array();
  for (const auto& [name, total] : Largest(totals, kTopCount)) {
    list.push_back({{"name", name},
                    {"self_us", total.self_us},
                    {"total_us", total.us},
                    {"count", total.count}});
  }
  return list;
}

Json RankJson(const RankSteps& rank) {
  Json steps = Json::array();
  for (const StepTimes& times : rank.steps) {
    steps.push_back({{"step", StepJson(times.step)},
                     {"computing_us", times.computing},
                     {"communication_not_overlapped_us", times.exposed},
                     {"communication_us", times.communication},
                     {"free_us", times.free},
                     {"preparing_us", times.preparing}});
  }
  Json causes = Json::array();
  for (const FreeCause& each : rank.free_causes()) {
    if (causes.size() < kTopCount)
      causes.push_back(
          {{"cause", why::NameOf(each.cause)}, {"text", each.phrase}, {"us", each.us}});
  }
  Json devices = Json::array();
  for (const auto& [device, times] : rank.devices) {
    devices.push_back({{"device", device},
                       {"computing_us", times.computing},
                       {"communication_not_overlapped_us", times.exposed},
                       {"free_us", times.free}});
  }
  return {{"rank", rank.rank},
          {"free_time", causes},
          {"devices", devices},
          {"path", rank.path},
          {"platform", PlatformName(rank.platform)},
          {"steps", steps},
          {"steps_from", rank.is_computed ? "trace" : "vendor"},
          {"clock_jumped", rank.has_clock_jump},
          {"notes", rank.notes},
          {"peak_allocated_bytes", OrNull(rank.peak_allocated_bytes)},
          {"peak_reserved_bytes", OrNull(rank.peak_reserved_bytes)}};
}

Table TopTable(const char* title, const char* time, const Totals& totals) {
  Table table{title, {time, "Calls", "Name"}, {}, kTopCount};
  for (const auto& [name, total] : Largest(totals, 100))
    table.rows.push_back({total.self_us / 1000, total.count, name});
  return table;
}

void DescribePeakMemory(const std::vector<RankSteps>& ranks, Report& report) {
  const auto peak = [](const RankSteps& rank) {
    return std::max(rank.peak_reserved_bytes, rank.peak_allocated_bytes);
  };
  const RankSteps& fullest = *std::ranges::max_element(ranks, {}, peak);
  if (!peak(fullest))
    return report.notes.push_back(
        "the traces have no memory totals; to see the peak memory, capture with --profile-memory");
  std::string text = absl::StrCat("Peak memory, on rank ", fullest.rank, ":");
  for (const auto& [bytes, kind] : {std::pair(fullest.peak_allocated_bytes, "allocated"),
                                    std::pair(fullest.peak_reserved_bytes, "reserved")}) {
    if (bytes)
      absl::StrAppendFormat(&text, " %.1f MB %s,", static_cast<double>(*bytes) / 0x1p20, kind);
  }
  text.back() = '.';
  report.headlines.push_back(text);
}

Report SummarizePeers(const std::vector<Source>& sources) {
  std::vector<RankSteps> ranks(sources.size());
  std::vector<Json> list(sources.size());
  std::mutex mutex;
  Totals all_operators;
  Totals all_kernels;
  ForEachProfile(sources, Depth::kSummary, [&](size_t index, Profile& profile) {
    auto totals =
        std::async([&] { return std::pair(OperatorTotals(profile), KernelTotals(profile)); });
    ranks[index] = TakeSteps(profile);
    const auto [operators, kernels] = totals.get();
    list[index] = RankJson(ranks[index]);
    list[index].update({{"role", sources[index].role.empty() ? Json() : Json(sources[index].role)},
                        {"top_operators", TopJson(operators)},
                        {"top_kernels", TopJson(kernels)}});
    const std::lock_guard lock(mutex);
    for (const auto& [name, total] : operators) all_operators[name] += total;
    for (const auto& [name, total] : kernels) all_kernels[name] += total;
  });
  std::ranges::stable_sort(ranks, {}, &RankSteps::rank);
  std::ranges::stable_sort(list, {}, [](const Json& each) -> int64_t { return each["rank"]; });

  Report report{.title = "Summary", .json = {{"ranks", list}}};
  DescribeSteps(ranks, kSummaryRows, report);
  DescribeMeanStep(ranks, report);
  NoteRepeatedRanks(ranks, report);
  DescribePeakMemory(ranks, report);
  report.tables.push_back(
      TopTable("Top operators, over all ranks", "Self time (ms)", all_operators));
  report.tables.push_back(TopTable("Top kernels, over all ranks", "Time (ms)", all_kernels));
  if (ranks.size() > 1 && std::ranges::adjacent_find(ranks, {}, &RankSteps::rank) == ranks.end()) {
    Report judged{.bars = std::move(report.bars)};
    DescribeVerdict(Judge(ranks, JoinCommunication(ranks)), ranks, judged);
    report.bars = std::move(judged.bars);
    report.conclusions = std::move(judged.headlines);
    report.json["verdict"] = std::move(judged.json);
  }
  return report;
}

void AddRole(const std::string& role, Report part, Report& whole) {
  const std::string name = (role.empty() ? "(no role)" : role) + ": ";
  for (const std::string& headline : part.headlines) whole.headlines.push_back(name + headline);
  for (const std::string& text : part.conclusions) whole.conclusions.push_back(name + text);
  for (const std::string& note : part.notes) whole.notes.push_back(name + note);
  for (Table& table : part.tables)
    whole.tables.emplace_back(std::move(table)).title.insert(0, name);
  for (Json& rank : part.json["ranks"]) whole.json["ranks"].push_back(std::move(rank));
  whole.json["roles"].push_back(
      {{"role", role}, {"headlines", part.headlines}, {"notes", part.notes}});
}

}  // namespace

Report Summarize(const Query& query, const std::string& output) {
  std::vector<std::string> notes;
  std::map<std::string, std::vector<Source>> by_role;
  for (Source& source : FindSources(query, notes))
    by_role[source.role].push_back(std::move(source));
  Report report{.title = "Summary"};
  for (const auto& [name, sources] : by_role) {
    by_role.size() == 1 ? void(report = SummarizePeers(sources))
                        : AddRole(name, SummarizePeers(sources), report);
  }
  report.notes.insert(report.notes.begin(), notes.begin(), notes.end());
  if (!output.empty()) WriteHtml(output + "/summary.html", report);
  return report;
}

}  // namespace npud::analysis
