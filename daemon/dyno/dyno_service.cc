#include "daemon/dyno/dyno_service.h"

#include <absl/strings/str_cat.h>

#include <nlohmann/json.hpp>
#include <set>

#include "common/api/capture_state.h"
#include "common/base/printable_json.h"
#include "common/dyno/config_text.h"

namespace npud {
namespace {

using DynoJson = nlohmann::json;

std::string Dump(const DynoJson& json) {
  return PrintableJson(json.dump(-1, ' ', false, DynoJson::error_handler_t::replace));
}

// Meta's dyno crashes on a reply to a trace request that has no processesMatched.
DynoJson TraceReply(const std::vector<int64_t>& triggered, int busy) {
  return {{"processesMatched", triggered},
          {"activityProfilersTriggered", triggered},
          {"activityProfilersBusy", busy},
          {"eventProfilersTriggered", DynoJson::array()},
          {"eventProfilersBusy", 0},
          {"commandStatus", triggered.empty() ? "ineffective" : "effective"}};
}

DynoJson Refusal(const absl::Status& error) {
  DynoJson reply = TraceReply({}, 0);
  reply["error"] = ErrorText(error);
  if (!absl::IsNotFound(error)) reply["status"] = "failed";
  return reply;
}

// dyno promises a file for every pid that matched, so only those that took the request are listed.
DynoJson Summarize(const v1::Capture& capture, const std::vector<std::string>& key_warnings,
                   const v1::HostStatus& before) {
  std::set<int64_t> capturing;
  for (const v1::Process& process : before.processes()) {
    if (process.has_capture_state()) capturing.insert(process.pid());
  }
  std::vector<int64_t> triggered;
  std::vector<std::string> errors;
  std::set<std::string> warnings(key_warnings.begin(), key_warnings.end());
  warnings.insert(capture.warnings().begin(), capture.warnings().end());
  int busy = 0;
  for (const v1::RankResult& rank : capture.ranks()) {
    if (!EndedWithoutData(rank.state())) {
      triggered.push_back(rank.pid());
      warnings.insert(rank.warnings().begin(), rank.warnings().end());
    } else {
      busy += static_cast<int>(capturing.count(rank.pid()));
      errors.push_back(absl::StrCat("pid ", rank.pid(), ": ", rank.error()));
    }
  }
  DynoJson reply = TraceReply(triggered, busy);
  if (capture.has_id()) reply["capture"] = capture.id();
  if (!errors.empty()) reply["error"] = Join(errors, "; ");
  if (!warnings.empty()) reply["warnings"] = warnings;
  return reply;
}

DynoJson AnswerTrace(CoreClient& core, const Caller& caller, const dyno::Call& call) {
  const auto parsed = dyno::ReadCall(call);
  if (!parsed.ok()) return Refusal(parsed.status());
  const v1::HostStatus before = core.Status(caller);
  const auto capture = parsed->monitor ? core.SetMonitor(caller, *parsed->monitor)
                                       : core.Start(caller, parsed->trace);
  return capture.ok() ? Summarize(*capture, parsed->warnings, before) : Refusal(capture.status());
}

// The format has one state for a host: that of the process which is furthest into a capture.
DynoJson AnswerStatus(const v1::HostStatus& status) {
  const auto activity = [](const v1::Process& process) {
    return !process.has_capture_state() ? 0 : IsWaiting(process.capture_state()) ? 1 : 2;
  };
  const v1::Process* busiest = nullptr;
  for (const v1::Process& process : status.processes()) {
    if (!process.default_target() && !process.has_capture_state()) continue;
    if (busiest == nullptr || activity(process) > activity(*busiest)) busiest = &process;
  }
  DynoJson reply = {{"status", 1},
                    {"current_step", -1},
                    {"nputrace", "Uninitialized"},
                    {"npumonitor", "Uninitialized"}};
  if (busiest != nullptr) {
    reply["nputrace"] = std::array{"Idle", "Ready", "Running"}[activity(*busiest)];
    if (busiest->has_step()) reply["current_step"] = busiest->step();
    if (busiest->has_start_step()) {
      reply.update({{"start_step", busiest->start_step()}, {"stop_step", busiest->stop_step()}});
    }
  }
  for (const auto& monitor : status.monitors()) {
    if (reply["npumonitor"] != "Running")
      reply["npumonitor"] = monitor.running() ? "Running" : "Idle";
  }
  return reply;
}

}  // namespace

std::string AnswerDyno(CoreClient& core, const Caller& caller, const std::string& request,
                       const Admission& admit) {
  const auto call = dyno::ParseCall(request);
  const absl::Status admitted =
      admit("dyno " + (call.ok() ? call->function + " " + call->config : "(unreadable)"));
  if (!admitted.ok()) return DynoFailure(admitted);
  if (!call.ok()) return DynoFailure(call.status());
  const std::string& function = call->function;
  if (function == dyno::kTraceFunction) return Dump(AnswerTrace(core, caller, *call));
  if (function == "getStatus") return Dump(AnswerStatus(core.Status(caller)));
  if (function == "getVersion") return Dump({{"version", NPUD_VERSION}, {"daemon", "npud"}});
  if (function == "dcgmProfPause" && !call->has_duration) return Dump({{"status", "failed"}});
  if (function == "dcgmProfPause" || function == "dcgmProfResume") return Dump({{"status", false}});
  return DynoFailure(Invalid(IsNot(function, "a function that npud has").text));
}

std::string DynoFailure(const absl::Status& error) { return Dump(Refusal(error)); }

}  // namespace npud
