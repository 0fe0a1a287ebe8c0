#include "shim/native/own_request.h"

#include "common/request/config_file.h"

namespace npud::shim {
namespace {

using request::OptionSet;

Expected<OwnRequest> Describe(OptionSet trace, const OptionSet& selector, request::Length length) {
  const auto warnings = request::NormalizeTrace(trace, length);
  if (!warnings.ok()) return warnings.problem();
  OwnRequest own{request::ForJob(trace), *warnings};
  if (selector.Has("rank_list")) {
    const auto ranks = ParseRanges(selector.Text("rank_list"));
    for (const int64_t rank : *ranks) own.ranks.push_back(std::to_string(rank));
  }
  return own;
}

}  // namespace

Expected<OwnRequest> ReadOptions(const ipc::Options& typed) {
  OptionSet trace(request::TraceTable());
  OptionSet cycles(request::ScheduleTable());
  OptionSet selector(request::SelectorTable());
  for (const auto& [name, text] : typed) {
    OptionSet& owner = FoldWord(name) == "ranklist"                     ? selector
                       : request::Find(cycles.table(), name) != nullptr ? cycles
                                                                        : trace;
    if (const auto set = owner.Set(name, text); !set.ok()) {
      return Problem{Printable(name) + ": " + set.error()};
    }
  }
  const auto schedule = request::MakeSchedule(cycles, trace, 0);
  if (!schedule.ok()) return schedule.problem();
  Expected<OwnRequest> own = Describe(trace, selector, request::Length::kOptional);
  if (own.ok()) own->schedule = *schedule;
  return own;
}

Expected<OwnRequest> ReadConfigEntries(const ipc::Options& entries, bool is_mindspore) {
  using request::Dialect;
  const auto config =
      request::ReadConfig(entries, is_mindspore ? Dialect::kMindSpore : Dialect::kTorchNpu);
  if (!config.ok()) return config.problem();
  if (config->dialect == Dialect::kWholeRun) {
    return Problem{
        R"("start": this key profiles a complete run; pass the file to 'npuctl run --config')"};
  }
  if (config->why_off) return OwnRequest{.is_off = true};
  Expected<OwnRequest> own = Describe(config->trace, config->selector, request::Length::kRequired);
  if (!own.ok()) return own;
  own->warnings.insert(own->warnings.end(), config->warnings.begin(), config->warnings.end());
  own->at_launch = config->dialect == Dialect::kMindSpore;
  return own;
}

}  // namespace npud::shim
