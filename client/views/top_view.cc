#include "client/views/top_view.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/api/capture_state.h"
#include "common/api/peers.h"

namespace npud {
namespace {

constexpr double kSlowRatio = 1.5;
constexpr double kLeastIdleSeconds = 1;
constexpr int kSparklineSteps = 16;

enum class Condition { kStalled, kSlow, kNormal };

Condition ConditionOf(const v1::Process& process) {
  const v1::StepTimes& times = process.step_times();
  if (times.stalled()) return Condition::kStalled;
  return times.slowdown() >= kSlowRatio ? Condition::kSlow : Condition::kNormal;
}

// From zero, and with room for twice the median, so that noise looks flat.
std::string Sparkline(const v1::StepTimes& times) {
  constexpr const char* kBars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const auto end = times.latest_s().end();
  const auto begin = end - std::min(times.latest_s_size(), kSparklineSteps);
  double top = std::max(2 * times.median_s(), 1e-6);
  for (auto step = begin; step != end; ++step) top = std::max(top, *step);
  std::string line;
  for (auto step = begin; step != end; ++step) {
    line += kBars[std::clamp<int64_t>(std::llround(*step / top * 8) - 1, 0, 7)];
  }
  return line;
}

JobFacts FactsOf(const FactsByJob& facts, const v1::Process& process) {
  const auto found = facts.find(PeersOf(process));
  return found != facts.end() ? found->second : JobFacts();
}

// What is said of all the processes of one job that have one role.
struct RoleSummary {
  std::vector<Condition> conditions;
  std::vector<int64_t> missing;  // No host has listed them.
  std::vector<int64_t> died;     // Some of those.
  std::optional<int64_t> waited_for;
};
using RoleSummaries = std::map<std::pair<std::string, std::string>, RoleSummary>;

// Also takes the processes of other `roles` out of the list.
RoleSummaries SummarizeRoles(std::vector<v1::Process>& processes, const FactsByJob& facts,
                             const v1::Selector& roles) {
  std::map<std::tuple<std::string, std::string>, std::vector<bool>> is_listed;
  for (const v1::Process& process : processes) {
    std::vector<bool>& world = is_listed[WorldOf(process)];
    world.resize(std::max<size_t>(world.size(),
                                  std::clamp<int64_t>(process.world_size(), 0, kMaxListItems)));
    if (process.rank() >= 0 && process.rank() < std::ssize(world)) world[process.rank()] = true;
  }
  std::erase_if(processes, [&](const v1::Process& each) { return !HasRole(roles, each.role()); });
  RoleSummaries summaries;
  for (const v1::Process& process : processes) {
    RoleSummary& summary = summaries[{process.job(), process.role()}];
    const JobFacts own = FactsOf(facts, process);
    summary.conditions.push_back(ConditionOf(process));
    if (own.waited_for) summary.waited_for = own.waited_for;
    const std::vector<bool> world = std::exchange(is_listed[WorldOf(process)], {});
    for (int64_t rank = 0; rank < std::ssize(world); ++rank) {
      if (world[rank]) continue;
      summary.missing.push_back(rank);
      if (std::ranges::count(own.died, rank) > 0) summary.died.push_back(rank);
    }
  }
  return summaries;
}

std::string StateCell(const v1::Process& process, const JobFacts& facts) {
  Row words;
  if (facts.waited_for == process.rank()) words.emplace_back("WAITED FOR");
  if (ConditionOf(process) == Condition::kStalled) words.emplace_back("STALLED");
  if (ConditionOf(process) == Condition::kSlow) {
    words.push_back(absl::StrFormat("SLOW %.1fx", process.step_times().slowdown()));
  }
  if (process.has_capture_state()) words.push_back("capture " + StateName(process.capture_state()));
  if (process.idle() &&
      !(process.has_seconds_since_step() && process.seconds_since_step() < kLeastIdleSeconds))
    words.insert(words.begin(), "idle");
  return words.empty() ? process.has_step_times() ? "ok" : "not timed" : Join(words, ", ");
}

Row TopRow(const v1::Process& process, size_t job_number, const JobFacts& facts) {
  const v1::StepTimes& times = process.step_times();
  const bool is_timed = !times.latest_s().empty();
  return {absl::StrCat(job_number), process.role(), absl::StrCat(process.rank()), process.host(),
          // Processes that are in no process group are all rank 0.
          process.has_group() && process.world_size() < 2 ? absl::StrCat(process.pid()) : "",
          process.has_step() ? absl::StrCat(process.step()) : "",
          is_timed ? FormatSeconds(*times.latest_s().rbegin()) : "",
          is_timed ? FormatSeconds(times.median_s()) : "",
          is_timed ? FormatSeconds(times.p99_s()) : "",
          times.has_longest_s() ? FormatSeconds(times.longest_s()) : "", Sparkline(times),
          process.has_seconds_since_step() ? FormatSeconds(process.seconds_since_step()) : "",
          StateCell(process, facts)};
}

std::string JobLine(size_t number, const std::string& job, const std::string& role,
                    RoleSummary summary) {
  auto& [ranks, missing, died, waited_for] = summary;
  std::erase_if(missing, [&](int64_t rank) { return std::ranges::count(summary.died, rank) > 0; });
  const auto listed = [](const std::vector<int64_t>& some, const char* what) {
    return some.empty() ? ""
                        : absl::StrCat(some.size() == 1 ? ", rank " : ", ranks ",
                                       TruncateList(FormatRanges(some)), what);
  };
  const auto stalled = std::ranges::count(ranks, Condition::kStalled);
  const auto slow = std::ranges::count(ranks, Condition::kSlow);
  return absl::StrCat(
      "Job ", number, role.empty() ? "" : ", " + role, ": ", Counted(std::ssize(ranks), "rank"),
      stalled > 0 ? absl::StrCat(", ", stalled, " stalled") : "",
      slow > 0 ? absl::StrCat(", ", slow, " slow") : "", listed(died, " DIED"),
      listed(missing, " MISSING"),
      waited_for ? absl::StrCat(", waiting for rank ", *waited_for) : "", "; ", job);
}

Row FittedTable(std::vector<Row> rows, size_t width) {
  Row lines = FormatTable(rows);
  const auto is_too_wide = [&](const std::string& line) { return CutToWidth(line, width) != line; };
  for (const char* name : {"P99", "HOST", "RECENT", "LONGEST", "MEDIAN", "JOB"}) {
    if (std::ranges::none_of(lines, is_too_wide)) break;
    const auto column = std::ranges::find(rows[0], name) - rows[0].begin();
    for (Row& row : rows) row.erase(row.begin() + column);
    lines = FormatTable(rows);
  }
  return lines;
}

void KeepLines(Row& lines, size_t most) {
  if (lines.size() <= most) return;
  const size_t hidden = lines.size() - most + 1;
  lines.resize(most);
  if (most > 0) lines.back() = absl::StrCat("... and ", hidden, " more");
}

}  // namespace

void SortWorstFirst(std::vector<v1::Process>& processes) {
  const auto order = [](const v1::Process& process) {
    const Condition condition = ConditionOf(process);
    return std::tuple(condition != Condition::kStalled, condition != Condition::kSlow,
                      PlaceInOrder(process));
  };
  std::ranges::stable_sort(processes, {}, order);
}

Json TopAsJson(std::vector<v1::Process> processes, const FactsByJob& facts,
               const v1::Selector& roles) {
  const RoleSummaries summaries = SummarizeRoles(processes, facts, roles);
  Json list = Json::array();
  for (const v1::Process& p : processes) {
    const v1::StepTimes& times = p.step_times();
    const std::vector<double> latest(times.latest_s().begin(), times.latest_s().end());
    list.push_back(
        {{"job", p.job()},
         {"role", TextOrNull(p.role())},
         {"group", TextOrNull(p.group())},
         {"waits_for_work", p.idle()},
         {"rank", p.rank()},
         {"host", p.host()},
         {"pid", p.pid()},
         {"step", OrNull(p.has_step(), p.step())},
         {"last_s", latest.empty() ? Json() : Json(latest.back())},
         {"median_s", OrNull(!latest.empty(), times.median_s())},
         {"p99_s", OrNull(!latest.empty(), times.p99_s())},
         {"longest_s", OrNull(times.has_longest_s(), times.longest_s())},
         {"waited_for", FactsOf(facts, p).waited_for == p.rank()},
         {"latest_s", latest},
         {"seconds_since_step", OrNull(p.has_seconds_since_step(), p.seconds_since_step())},
         {"slowdown", OrNull(times.has_slowdown(), times.slowdown())},
         {"slow", times.slowdown() >= kSlowRatio},
         {"stalled", times.stalled()},
         {"state", p.has_capture_state() ? StateName(p.capture_state()) : "idle"},
         {"capture", OrNull(p.has_capture_id(), p.capture_id())}});
  }
  Json jobs = Json::array();
  for (const auto& [key, summary] : summaries) {
    const auto& waited_for = summary.waited_for;
    jobs.push_back({{"job", key.first},
                    {"role", TextOrNull(key.second)},
                    {"missing_ranks", summary.missing},
                    {"waited_for", OrNull(waited_for.has_value(), waited_for.value_or(0))}});
  }
  return {{"processes", list}, {"jobs", jobs}};
}

Row RenderTop(std::vector<v1::Process> processes, const FactsByJob& facts, Row notes, size_t width,
              size_t height, const v1::Selector& roles) {
  const bool has_none = processes.empty();
  const RoleSummaries summaries = SummarizeRoles(processes, facts, roles);
  // When all ranks are slow or stalled together, this is the row to read.
  std::stable_partition(processes.begin(), processes.end(), [&](const v1::Process& process) {
    return FactsOf(facts, process).waited_for == process.rank();
  });
  std::set<Condition> conditions;
  for (const v1::Process& process : processes) conditions.insert(ConditionOf(process));
  if (processes.empty() && !has_none) notes.insert(notes.begin(), "No process has that role.");
  if (conditions.contains(Condition::kStalled) || conditions.contains(Condition::kSlow)) {
    notes.insert(notes.begin(), "To find the rank, the cause and the source line: npuctl why");
  }
  if (has_none && !facts.empty())
    notes.insert(notes.begin(), "No job is running. To see how the last job ended: npuctl why");
  Row lines;
  std::map<std::string, size_t> numbers;
  for (const auto& [key, summary] : summaries) {
    const size_t number = numbers.try_emplace(key.first, numbers.size() + 1).first->second;
    lines.push_back(JobLine(number, key.first, key.second, summary));
  }
  KeepLines(lines, height / 4);
  KeepLines(notes, height / 4);
  if (!processes.empty()) {
    std::vector<Row> rows = {{"JOB", "ROLE", "RANK", "HOST", "PID", "STEP", "LAST", "MEDIAN", "P99",
                              "LONGEST", "RECENT", "SINCE", "STATE"}};
    for (const v1::Process& process : processes) {
      rows.push_back(TopRow(process, numbers[process.job()], FactsOf(facts, process)));
    }
    Row table = FittedTable(std::move(rows), width);
    table.insert(table.begin(), "");
    KeepLines(table, height - lines.size() - notes.size());
    lines.insert(lines.end(), table.begin(), table.end());
  }
  lines.insert(lines.end(), notes.begin(), notes.end());
  for (std::string& line : lines) line = CutToWidth(Printable(line), width);
  return lines;
}

}  // namespace npud
