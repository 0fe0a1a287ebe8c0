#include "shim/native/own_request.h"

#include "common/request/config_file.h"
#include "common/request/schedule.h"

namespace npud::shim {
namespace {

using request::OptionSet;

ipc::Message Rejection(const std::string& error) {
  return ipc::Message("request").Set("error", error);
}

ipc::Message Describe(OptionSet trace, const OptionSet& selector, request::Length length) {
  const auto warnings = request::NormalizeTrace(trace, length);
  if (!warnings.ok()) return Rejection(warnings.error());
  ipc::Message answer("request");
  for (const std::string& warning : *warnings) answer.Add("warning", warning);
  for (auto& [name, text] : request::ForJob(trace)) {
    answer.Add(std::string(ipc::kOptionPrefix) + name, text);
  }
  if (selector.Has("rank_list")) {
    const auto ranks = ParseRanges(selector.Text("rank_list"));
    for (const int64_t rank : *ranks) answer.Add("rank", std::to_string(rank));
  }
  return answer;
}

}  // namespace

ipc::Message ReadOptions(const ipc::Message& typed) {
  OptionSet trace(request::TraceTable());
  OptionSet cycles(request::ScheduleTable());
  OptionSet selector(request::SelectorTable());
  for (const auto& [name, text] : typed.fields()) {
    OptionSet& owner = FoldWord(name) == "ranklist"                     ? selector
                       : request::Find(cycles.table(), name) != nullptr ? cycles
                                                                        : trace;
    if (const auto set = owner.Set(name, text); !set.ok()) {
      return Rejection(Printable(name) + ": " + set.error());
    }
  }
  const auto schedule = request::MakeSchedule(cycles, trace, 0);
  if (!schedule.ok()) return Rejection(schedule.error());
  ipc::Message answer = Describe(trace, selector, request::Length::kOptional);
  answer.Set("first", schedule->first)
      .Set("period", schedule->period)
      .Set("count", schedule->count);
  return answer;
}

ipc::Message ReadConfigEntries(const ipc::Message& entries, bool is_mindspore) {
  using request::Dialect;
  const auto config = request::ReadConfig(entries.fields(),
                                          is_mindspore ? Dialect::kMindSpore : Dialect::kTorchNpu);
  if (!config.ok()) return Rejection(config.error());
  if (config->dialect == Dialect::kWholeRun) {
    return Rejection(
        R"("start": that profiles a whole run; give the file to 'npuctl run --config')");
  }
  if (!config->why_off.empty()) return ipc::Message("request").Set("off", config->why_off);
  ipc::Message answer = Describe(config->trace, config->selector, request::Length::kRequired);
  for (const std::string& warning : config->warnings) answer.Add("warning", warning);
  if (config->dialect == Dialect::kMindSpore) answer.Set("at_launch", 1);
  return answer;
}

}  // namespace npud::shim
