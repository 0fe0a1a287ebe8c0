#include "client/views/top_view.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/api/capture_state.h"

namespace npud {
namespace {

constexpr double kSlowRatio = 1.5;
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

JobFacts FactsOf(const FactsByJob& facts, const std::string& job) {
  const auto found = facts.find(job);
  return found != facts.end() ? found->second : JobFacts();
}

// Of each job's world, the ranks that no host has listed.
std::map<std::string, std::vector<int64_t>> MissingRanks(
    const std::vector<v1::Process>& processes) {
  std::map<std::string, std::vector<bool>> is_listed;
  for (const v1::Process& process : processes) {
    std::vector<bool>& world = is_listed[process.job()];
    world.resize(std::max<size_t>(world.size(),
                                  std::clamp<int64_t>(process.world_size(), 0, kMaxListItems)));
    if (process.rank() >= 0 && process.rank() < std::ssize(world)) world[process.rank()] = true;
  }
  std::map<std::string, std::vector<int64_t>> missing;
  for (const auto& [job, world] : is_listed) {
    std::vector<int64_t>& ranks = missing[job];
    for (int64_t rank = 0; rank < std::ssize(world); ++rank) {
      if (!world[rank]) ranks.push_back(rank);
    }
  }
  return missing;
}

std::string StateCell(const v1::Process& process, const JobFacts& facts) {
  Row words;
  if (facts.waited_for == process.rank()) words.emplace_back("WAITED FOR");
  if (ConditionOf(process) == Condition::kStalled) words.emplace_back("STALLED");
  if (ConditionOf(process) == Condition::kSlow) {
    words.push_back(absl::StrFormat("SLOW %.1fx", process.step_times().slowdown()));
  }
  if (process.has_capture_state()) words.push_back("capture " + StateName(process.capture_state()));
  return words.empty() ? process.has_step_times() ? "ok" : "not timed" : Join(words, ", ");
}

Row TopRow(const v1::Process& process, size_t job_number, const JobFacts& facts) {
  const v1::StepTimes& times = process.step_times();
  const bool is_timed = !times.latest_s().empty();
  return {absl::StrCat(job_number),
          absl::StrCat(process.rank()),
          process.host(),
          process.has_step() ? absl::StrCat(process.step()) : "",
          is_timed ? FormatSeconds(*times.latest_s().rbegin()) : "",
          is_timed ? FormatSeconds(times.median_s()) : "",
          is_timed ? FormatSeconds(times.p99_s()) : "",
          times.has_longest_s() ? FormatSeconds(times.longest_s()) : "",
          Sparkline(times),
          process.has_seconds_since_step() ? FormatSeconds(process.seconds_since_step()) : "",
          StateCell(process, facts)};
}

std::string JobLine(size_t number, const std::string& job, const std::vector<Condition>& ranks,
                    std::vector<int64_t> missing, const JobFacts& facts) {
  std::vector<int64_t> died = facts.died;
  std::erase_if(died, [&](int64_t rank) { return !std::ranges::binary_search(missing, rank); });
  std::erase_if(missing, [&](int64_t rank) { return std::ranges::count(died, rank) > 0; });
  const auto listed = [](const std::vector<int64_t>& some, const char* what) {
    return some.empty() ? ""
                        : absl::StrCat(some.size() == 1 ? ", rank " : ", ranks ",
                                       TruncateList(FormatRanges(some)), what);
  };
  const auto stalled = std::ranges::count(ranks, Condition::kStalled);
  const auto slow = std::ranges::count(ranks, Condition::kSlow);
  return absl::StrCat(
      "Job ", number, ": ", Counted(std::ssize(ranks), "rank"),
      stalled > 0 ? absl::StrCat(", ", stalled, " stalled") : "",
      slow > 0 ? absl::StrCat(", ", slow, " slow") : "", listed(died, " DIED"),
      listed(missing, " MISSING"),
      facts.waited_for ? absl::StrCat(", waiting for rank ", *facts.waited_for) : "", "; ", job);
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
    return std::tuple<bool, bool, const std::string&, int64_t>(condition != Condition::kStalled,
                                                               condition != Condition::kSlow,
                                                               process.job(), process.rank());
  };
  std::ranges::stable_sort(processes, {}, order);
}

Json TopAsJson(const std::vector<v1::Process>& processes, const FactsByJob& facts) {
  Json list = Json::array();
  for (const v1::Process& p : processes) {
    const v1::StepTimes& times = p.step_times();
    const std::vector<double> latest(times.latest_s().begin(), times.latest_s().end());
    list.push_back(
        {{"job", p.job()},
         {"rank", p.rank()},
         {"host", p.host()},
         {"pid", p.pid()},
         {"step", OrNull(p.has_step(), p.step())},
         {"last_s", latest.empty() ? Json() : Json(latest.back())},
         {"median_s", OrNull(!latest.empty(), times.median_s())},
         {"p99_s", OrNull(!latest.empty(), times.p99_s())},
         {"longest_s", OrNull(times.has_longest_s(), times.longest_s())},
         {"waited_for", FactsOf(facts, p.job()).waited_for == p.rank()},
         {"latest_s", latest},
         {"seconds_since_step", OrNull(p.has_seconds_since_step(), p.seconds_since_step())},
         {"slowdown", OrNull(times.has_slowdown(), times.slowdown())},
         {"slow", times.slowdown() >= kSlowRatio},
         {"stalled", times.stalled()},
         {"state", p.has_capture_state() ? StateName(p.capture_state()) : "idle"},
         {"capture", OrNull(p.has_capture_id(), p.capture_id())}});
  }
  Json jobs = Json::array();
  for (const auto& [job, missing] : MissingRanks(processes)) {
    const auto waited_for = FactsOf(facts, job).waited_for;
    jobs.push_back({{"job", job},
                    {"missing_ranks", missing},
                    {"waited_for", OrNull(waited_for.has_value(), waited_for.value_or(0))}});
  }
  return {{"processes", list}, {"jobs", jobs}};
}

Row RenderTop(const std::vector<v1::Process>& processes, const FactsByJob& facts, Row notes,
              size_t width, size_t height) {
  std::map<std::string, std::vector<Condition>> jobs;
  std::set<Condition> conditions;
  for (const v1::Process& process : processes) {
    conditions.insert(jobs[process.job()].emplace_back(ConditionOf(process)));
  }
  auto missing = MissingRanks(processes);
  if (conditions.contains(Condition::kStalled) || conditions.contains(Condition::kSlow)) {
    notes.insert(notes.begin(), "For the rank, the cause and the line: npuctl why");
  }
  if (processes.empty() && !facts.empty())
    notes.insert(notes.begin(), "No job is running. For how the last one ended: npuctl why");
  Row lines;
  std::map<std::string, size_t> numbers;
  for (const auto& [job, ranks] : jobs) {
    lines.push_back(
        JobLine(numbers[job] = lines.size() + 1, job, ranks, missing[job], FactsOf(facts, job)));
  }
  KeepLines(lines, height / 4);
  KeepLines(notes, height / 4);
  if (!processes.empty()) {
    std::vector<Row> rows = {{"JOB", "RANK", "HOST", "STEP", "LAST", "MEDIAN", "P99", "LONGEST",
                              "RECENT", "SINCE", "STATE"}};
    for (const v1::Process& process : processes) {
      rows.push_back(TopRow(process, numbers[process.job()], FactsOf(facts, process.job())));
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
