#include "shim/native/plan.h"

#include <algorithm>
#include <set>

#include "common/request/trace.h"

namespace npud::shim {
namespace {

// Bounds that keep arithmetic on a daemon's numbers from overflowing.
constexpr int64_t kMaxCount = int64_t{1} << 52;
constexpr double kMaxSeconds = 1e9;

std::string Key(const char* option) { return std::string(ipc::kOptionPrefix) + option; }

int64_t Count(const ipc::Message& arm, const char* option, int64_t least = 0) {
  return std::clamp(arm.GetInt(Key(option), least), least, kMaxCount);
}

double Number(const ipc::Message& arm, const char* option, double most) {
  const Expected<double> value = ParseNumber(arm.Get(Key(option)));
  return value.ok() ? std::clamp(*value, 0.0, most) : 0;
}

Clock::duration Seconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

void WarnOfIgnoredOptions(const ipc::Message& facts, Plan& plan) {
  std::set<std::string> seen;
  for (const auto& [key, value] : plan.arm.fields()) {
    if (key.rfind(ipc::kOptionPrefix, 0) != 0) continue;
    const std::string option = key.substr(ipc::kOptionPrefix.size());
    if (facts.Contains("option", option) || !seen.insert(option).second) continue;
    plan.warnings.push_back(request::FlagOf(option) +
                            " is ignored: " + facts.Get("backend_version") +
                            " has no such option, or this npushim is too old for it");
  }
}

}  // namespace

Plan Plan::FromArm(const ipc::Message& arm) {
  Plan plan;
  plan.arm = arm;
  plan.id = arm.Get("capture");
  plan.start_step = Count(arm, "start_step", -1);
  plan.iterations = Count(arm, "iterations");
  plan.warmup = Count(arm, "warmup");
  plan.start_roundup = Count(arm, "start_roundup", 1);
  plan.held = arm.GetInt("hold") != 0;
  plan.start_unix_ms = Count(arm, "profile_start_time");
  plan.duration = Seconds(Number(arm, "duration_ms", kMaxSeconds) / 1000);
  plan.max_duration = Seconds(Number(arm, "max_duration_s", kMaxSeconds));
  if (arm.Has(Key("timeout_s"))) plan.timeout = Seconds(Number(arm, "timeout_s", kMaxSeconds));
  if (arm.Has(Key("storage_limit_mb"))) {
    plan.storage_limit_bytes = static_cast<int64_t>(Number(arm, "storage_limit_mb", 4e9) * 0x1p20);
  }
  plan.output_dir = arm.Get(Key("log_file"));
  return plan;
}

ipc::Message Plan::AsRequest() const {
  const int64_t pid = arm.GetInt("pid");
  ipc::Message fields = arm;
  fields.Set("output_dir", output_dir).Set("pid", pid).Set(Key("start_step"), start_step);
  fields.Set(Key("iterations"), iterations).Set(Key("warmup"), warmup);
  if (start_step < 0) fields.Erase(Key("start_step"));
  if (const std::string name = arm.Get(Key("trace_name")); !name.empty()) {
    std::string file = request::TraceNameFor(name.substr(name.rfind('/') + 1), pid);
    if (file == name && arm.GetInt("rank_count") > 1) file += "_" + std::to_string(pid);
    fields.Set(Key("trace_name"), file);
  }
  return fields;
}

std::string CheckAgainstFacts(const ipc::Message& facts, Plan& plan) {
  const bool has_length = plan.iterations > 0 || plan.duration.count() > 0 || plan.open_ended;
  if (!has_length || plan.max_duration.count() == 0 || plan.output_dir.empty() ||
      plan.output_dir.find('\0') != std::string::npos) {
    return "this npushim does not understand the request; upgrade it";
  }
  if (facts.Has("obstacle")) return facts.Get("obstacle");
  const std::vector<std::string> activities = plan.arm.GetAll(Key("activities"));
  if (facts.GetInt("accelerator") == 0) {
    if (activities == std::vector<std::string>{"NPU"}) {
      return "the process has not initialised an accelerator; use --activities CPU";
    }
    if (activities.empty()) {
      plan.warnings.emplace_back("the process uses no accelerator, so only the CPU is captured");
    }
  }
  if (plan.needs_steps() && !plan.begins_here && facts.Get("step_source").empty()) {
    if (plan.start_step < 0 || facts.GetInt("target") == 0) {
      return "the process has no steps to count: it has built no optimizer and never called "
             "npushim.step(); use --duration-ms, or start it with NPUD_STEP_FN=module:function";
    }
    plan.warnings.emplace_back("the process had no steps to count yet when it was armed");
  }
  WarnOfIgnoredOptions(facts, plan);
  for (const std::string& warning : facts.GetAll("warning")) plan.warnings.push_back(warning);
  return "";
}

}  // namespace npud::shim
