#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "analysis/analyses/breakdown.h"
#include "analysis/analyses/steps.h"
#include "analysis/analyze.h"
#include "analysis/readers/sources.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxCallRows = 2000;
constexpr size_t kChartedDifferences = 15;
constexpr size_t kJsonDifferences = 100;

Source OneSource(Query query, const std::string& path, std::vector<std::string>& notes) {
  query.paths = {path};
  std::vector<Source> sources = FindSources(query, notes);
  if (sources.size() == 1) return sources[0];
  throw Error(absl::StrCat(path, ": it contains ", sources.size(),
                           " traces, but compare needs exactly one; specify one, such as ",
                           sources[0].path));
}

void RenameOperators(const std::map<std::string, std::string>& names, Breakdown& side) {
  if (names.empty()) return;
  const auto renamed = [&](const std::string& name) {
    return names.contains(name) ? names.at(name) : name;
  };
  for (Call& call : side.calls) call.name = renamed(call.name);
  for (Totals* totals : {&side.operators, &side.host_calls, &side.memory}) {
    for (const auto& [name, total] : std::exchange(*totals, {})) (*totals)[renamed(name)] += total;
  }
}

Json DiffRatio(double base, double other) {
  return base != 0 ? Json(other / base) : other == 0 ? Json(1.0) : Json("inf");
}

void SortByDifference(Table& table) {
  std::ranges::stable_sort(table.rows, {}, [](const Json& row) { return -row[3].get<double>(); });
}

Table TotalsTable(const char* title, const char* subject, const Totals& base, const Totals& other,
                  const std::string& unit = "ms", double scale = 1e-3) {
  Table table{title,
              {subject, "Base (" + unit + ")", "Comparison (" + unit + ")", "DIFF", "Ratio",
               "Base count", "Comparison count"}};
  std::map<std::string, std::pair<Total, Total>> both;
  for (const auto& [name, total] : base) both[name].first = total;
  for (const auto& [name, total] : other) both[name].second = total;
  const bool has_self = std::ranges::any_of(
      both, [](const auto& each) { return each.second.first.self_us != each.second.first.us; });
  if (has_self)
    table.columns.insert(table.columns.end(), {"Base self (ms)", "Comparison self (ms)"});
  for (const auto& [name, pair] : both) {
    const auto& [was, is] = pair;
    Json& row =
        table.rows.emplace_back(Json{name, was.us * scale, is.us * scale, (is.us - was.us) * scale,
                                     DiffRatio(was.us, is.us), was.count, is.count});
    if (has_self) row.insert(row.end(), {was.self_us * scale, is.self_us * scale});
  }
  SortByDifference(table);
  return table;
}

// Pairs the n-th call of an operator on each side: among those of one shape first, then the rest.
std::vector<std::pair<const Call*, const Call*>> PairCalls(const std::vector<Call>& base,
                                                           const std::vector<Call>& other) {
  std::vector<std::pair<const Call*, const Call*>> pairs;
  std::vector<bool> is_taken(other.size());
  for (const Call& call : base) pairs.emplace_back(&call, nullptr);
  for (const bool by_shape : {true, false}) {
    const auto key = [&](const Call& call) {
      return std::pair<std::string_view, std::string_view>(
          call.name, by_shape ? std::string_view(call.shape) : "");
    };
    absl::flat_hash_map<std::pair<std::string_view, std::string_view>, std::vector<size_t>> waiting;
    for (size_t i = other.size(); i-- > 0;) {
      if (!is_taken[i]) waiting[key(other[i])].push_back(i);
    }
    for (auto& [was, is] : pairs) {
      if (is != nullptr) continue;
      std::vector<size_t>& candidates = waiting[key(*was)];
      if (candidates.empty()) continue;
      is = &other[candidates.back()];
      is_taken[candidates.back()] = true;
      candidates.pop_back();
    }
  }
  for (size_t i = 0; i < other.size(); ++i) {
    if (!is_taken[i]) pairs.emplace_back(nullptr, &other[i]);
  }
  return pairs;
}

Table CallTable(const Breakdown& base, const Breakdown& other, Report& report) {
  auto pairs = PairCalls(base.calls, other.calls);
  const auto us = [](const Call* call) { return call != nullptr ? call->us : 0; };
  const auto size = [&](const auto& pair) { return std::abs(us(pair.second) - us(pair.first)); };
  if (pairs.size() > kMaxCallRows) {
    report.notes.push_back(absl::StrCat("OperatorCompare lists only the ", kMaxCallRows, " of ",
                                        pairs.size(), " calls that differ most"));
    std::nth_element(pairs.begin(), pairs.begin() + kMaxCallRows, pairs.end(),
                     [&](const auto& a, const auto& b) { return size(a) > size(b); });
    pairs.resize(kMaxCallRows);
  }
  Table table{"OperatorCompare",
              {"Operator", "Base (us)", "Comparison (us)", "DIFF", "Ratio", "Base shapes",
               "Comparison shapes"}};
  const auto shape = [](const Call* call) {
    std::string text = call != nullptr ? call->shape : "(no such call)";
    std::erase_if(text, [](char byte) { return byte == '\r' || byte == '\n'; });
    return text;
  };
  for (const auto& [was, is] : pairs) {
    table.rows.push_back({(was != nullptr ? was : is)->name, us(was), us(is), us(is) - us(was),
                          DiffRatio(us(was), us(is)), shape(was), shape(is)});
  }
  SortByDifference(table);
  return table;
}

Table OverallTable(const Breakdown& base, const Breakdown& other, Json& json) {
  Table table{
      "OverallMetrics",
      {"Metric (ms)", "Base", "Comparison", "DIFF", "Ratio", "Base count", "Comparison count"},
      {},
      SIZE_MAX};
  for (size_t i = 0; i < base.overall.size(); ++i) {
    const Metric& was = base.overall[i];
    const Metric& is = other.overall[i];
    const std::string key = was.key;
    const bool is_time = was.is_time;
    for (const auto& [side, metric] : {std::pair("base", &was), std::pair("comparison", &is)}) {
      json[side][is_time ? key + "_us" : key] = metric->value;
      if (metric->count) json[side][key + "_count"] = *metric->count;
    }
    if (was.value == 0 && is.value == 0 && (was.label[0] == ' ' || !is_time)) continue;
    const double scale = is_time ? 1e-3 : 1;
    table.rows.push_back({was.label, was.value * scale, is.value * scale,
                          (is.value - was.value) * scale, DiffRatio(was.value, is.value),
                          OrNull(was.count), OrNull(is.count)});
  }
  return table;
}

void AddDifferences(const Table& table, Report& report) {
  auto& differences = report.differences_ms;
  for (const Json& row : table.rows) {
    if (row[3] != 0) differences.emplace_back(row[0], row[3]);
  }
  std::ranges::stable_sort(differences, {}, [](auto& each) { return -std::abs(each.second); });
  differences.resize(std::min(differences.size(), kChartedDifferences));
  std::ranges::stable_sort(differences, {}, [](auto& each) { return -each.second; });
}

Json RowsJson(const Table& table, const std::string& unit, double scale) {
  Json list = Json::array();
  for (size_t i = 0; i < std::min(table.rows.size(), kJsonDifferences); ++i) {
    const Json& row = table.rows[i];
    list.push_back({{"name", row[0]},
                    {"base_" + unit, row[1].get<double>() * scale},
                    {"comparison_" + unit, row[2].get<double>() * scale},
                    {"diff_" + unit, row[3].get<double>() * scale}});
  }
  return list;
}

void AddCompareHeadlines(const Breakdown& base, const Breakdown& other, Report& report) {
  const bool differs = base.step_count != other.step_count;
  const bool by_step = differs && base.step_count > 0 && other.step_count > 0;
  const auto ms = [&](const Breakdown& side) {
    return side.overall[0].value / 1000 / static_cast<double>(by_step ? side.step_count : 1);
  };
  report.headlines.push_back(absl::StrFormat(
      "The comparison (%s) takes %.1f ms%s and the base (%s) takes %.1f ms, a change of %+.1f%%.",
      PlatformName(other.platform), ms(other), by_step ? " per step" : "",
      PlatformName(base.platform), ms(base), ms(base) > 0 ? (ms(other) / ms(base) - 1) * 100 : 0));
  if (!differs) return;
  report.headlines.push_back(absl::StrFormat(
      "The base has %s and the comparison has %d. The tables show totals over all steps.",
      Counted(static_cast<int64_t>(base.step_count), "step"), other.step_count));
}

void AddCompareNotes(const Breakdown& base, const Breakdown& other, Report& report) {
  for (const auto& [side, breakdown] :
       {std::pair("the base", &base), std::pair("the comparison", &other)}) {
    for (const std::string& note : breakdown->notes)
      report.notes.push_back(absl::StrCat(side, ": ", note));
    if (breakdown->has_process_memory && base.has_process_memory != other.has_process_memory)
      report.notes.push_back(absl::StrCat("Mem Usage cannot be compared: only the value of ", side,
                                          " includes the memory that CANN itself uses"));
  }
  const auto note_missing = [&](Totals Breakdown::*data, const char* what, const char* flag) {
    const bool in_base = !(base.*data).empty();
    const bool in_other = !(other.*data).empty();
    if (in_base && in_other) return;
    const char* who = in_base    ? "the comparison has no "
                      : in_other ? "the base has no "
                                 : "neither capture has ";
    report.notes.push_back(absl::StrCat(who, what, "; capture with ", flag, " to compare them"));
  };
  note_missing(&Breakdown::modules, "module times", "--with-stack");
  note_missing(&Breakdown::memory, "memory allocations", "--profile-memory");
}

}  // namespace

Report Compare(const Query& query, const CompareOptions& options, const std::string& output) {
  Report report{.title = "Comparison"};
  const std::vector<Source> sources = {OneSource(query, query.paths.at(0), report.notes),
                                       OneSource(query, query.paths.at(1), report.notes)};
  std::optional<Breakdown> sides[2];
  ForEachProfile(sources, Depth::kEverything, [&](size_t index, Profile& profile) {
    if (const auto step = index == 0 ? options.base_step : options.step) profile.KeepStep(*step);
    if (profile.lacks_kernels)
      throw Error(profile.path +
                  ": the trace has kernel launches but no kernels, so its device time is unknown; "
                  "capture it again");
    if (profile.on_device.empty() && profile.on_host.empty())
      throw Error(profile.path + ": the trace has no kernels or operators to compare");
    sides[index].emplace(profile);
  });
  for (const auto& [name, new_name] : options.operator_names) {
    if (!sides[0]->host_calls.contains(name) && !sides[1]->host_calls.contains(name))
      report.notes.push_back("--op-name-map: neither capture has the operator " + Printable(name));
  }
  for (auto& side : sides) RenameOperators(options.operator_names, *side);
  const Breakdown& base = *sides[0];
  const Breakdown& other = *sides[1];
  report.json["base"] = {{"path", sources[0].path}, {"platform", PlatformName(base.platform)}};
  report.json["comparison"] = {{"path", sources[1].path},
                               {"platform", PlatformName(other.platform)}};
  if (base.has_clock_jump) WarnOfClockJump("the base", report);
  if (other.has_clock_jump) WarnOfClockJump("the comparison", report);
  AddCompareHeadlines(base, other, report);
  AddCompareNotes(base, other, report);
  report.tables.push_back(OverallTable(base, other, report.json));
  const auto add = [&](const char* key, Table table, const std::string& unit = "us",
                       double scale = 1000) {
    report.json[key] = RowsJson(table, unit, scale);
    if (report.differences_ms.empty() && unit == "us") AddDifferences(table, report);
    report.tables.push_back(std::move(table));
  };
  add("operators",
      TotalsTable("OperatorCompareStatistic", "Operator", base.operators, other.operators));
  report.tables.back().terminal_rows = 5;
  report.tables.push_back(CallTable(base, other, report));
  add("kernels", TotalsTable("KernelCompare", "Kernel", base.kernels, other.kernels));
  add("modules", TotalsTable("ModuleCompareStatistic", "Module", base.modules, other.modules));
  add("communication",
      TotalsTable("CommunicationCompare", "Operation", base.communication, other.communication));
  add("host_calls",
      TotalsTable("ApiCompare", "Operator, on the host", base.host_calls, other.host_calls));
  add("memory",
      TotalsTable("MemoryCompareStatistic", "Operator", base.memory, other.memory, "MB allocated",
                  0x1p-20),
      "bytes", 0x1p20);
  const std::string stem = output + "/performance_comparison_result_" + Timestamp();
  WriteWorkbook(stem + ".xlsx", report);
  WriteHtml(stem + ".html", report);
  return report;
}

}  // namespace npud::analysis
