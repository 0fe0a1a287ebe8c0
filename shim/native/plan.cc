#include "shim/native/plan.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "common/request/trace.h"

namespace npud::shim {
namespace {

// Bounds that keep arithmetic on a daemon's numbers from overflowing.
constexpr double kMaxCount = 0x1p52;
constexpr double kMaxSeconds = 1e9;
constexpr double kMaxMegabytes = 4e9;
// Requests queue up, and time out, while an engine is paused.
constexpr double kEnginePauseSeconds = 2;

ipc::Strings ValuesOf(const ipc::Options& options, std::string_view wanted) {
  ipc::Strings values;
  for (const auto& [name, text] : options) {
    if (name == wanted) values.push_back(text);
  }
  return values;
}

Clock::duration Seconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// By the control devices of the Ascend, NVIDIA, AMD and WSL drivers.
bool HostHasAccelerator() {
  constexpr const char* kPaths[] = {"/dev/davinci_manager", "/dev/nvidiactl", "/dev/kfd",
                                    "/dev/dxg"};
  return std::ranges::any_of(kPaths, [](const char* path) { return access(path, F_OK) == 0; });
}

void WarnOfIgnoredOptions(const ipc::Facts& facts, Request& request) {
  std::set<std::string> passed(facts.honoured_options.begin(), facts.honoured_options.end());
  for (const auto& [name, text] : request.options) {
    if (!passed.insert(name).second) continue;
    const bool is_known = request::Find(request::TraceTable(), name) != nullptr;
    request.warnings.push_back(request::FlagOf(name) + " is ignored: " +
                               (is_known ? facts.backend_version + " has no such option"
                                         : "this npushim is too old for it"));
  }
}

}  // namespace

Plan Plan::For(Request request) {
  Plan plan{std::move(request)};
  const auto values = [&](const char* name) { return ValuesOf(plan.request.options, name); };
  const auto number = [&](const char* name, double least, double most) {
    const ipc::Strings texts = values(name);
    const Expected<double> value = ParseNumber(texts.empty() ? "" : texts.front());
    return value.ok() ? std::clamp(*value, least, most) : least;
  };
  const auto count = [&](const char* name, double least = 0) {
    return static_cast<int64_t>(number(name, least, kMaxCount));
  };
  plan.start_step = count("start_step", -1);
  plan.iterations = count("iterations");
  plan.warmup = count("warmup");
  plan.start_roundup = count("start_roundup", 1);
  plan.start_unix_ms = count("profile_start_time");
  plan.duration = Seconds(number("duration_ms", 0, kMaxSeconds) / 1000);
  plan.max_duration = Seconds(number("max_duration_s", 0, kMaxSeconds));
  if (!values("timeout_s").empty()) plan.timeout = Seconds(number("timeout_s", 0, kMaxSeconds));
  if (!values("storage_limit_mb").empty()) {
    plan.limits.storage_bytes =
        static_cast<int64_t>(number("storage_limit_mb", 0, kMaxMegabytes) * 0x1p20);
  }
  if (!values("max_pause_s").empty()) plan.limits.pause_s = number("max_pause_s", 0, kMaxSeconds);
  plan.held = plan.request.hold;
  plan.open_ended = plan.request.own && plan.iterations == 0 && plan.duration.count() == 0;
  if (!values("log_file").empty()) plan.request.output_dir = values("log_file").front();
  return plan;
}

bool Plan::IsOn(const char* option) const {
  return ValuesOf(request.options, option) == ipc::Strings{"true"};
}

Request Plan::AsUnderstood() const {
  Request understood = request;
  const auto replace = [&](const char* name, int64_t number) {
    std::erase_if(understood.options, [&](const auto& option) { return option.first == name; });
    if (number >= 0) understood.options.emplace_back(name, std::to_string(number));
  };
  replace("start_step", start_step);
  replace("iterations", iterations);
  replace("warmup", warmup);
  for (auto& [name, text] : understood.options) {
    if (name != "trace_name" || text.empty()) continue;
    const std::string file = request::TraceNameFor(text.substr(text.rfind('/') + 1), request.pid);
    text = file == text && request.rank_count > 1 ? file + "_" + std::to_string(request.pid) : file;
  }
  return understood;
}

Expected<void> CheckAgainstFacts(const ipc::Facts& facts, Plan& plan) {
  Request& request = plan.request;
  const bool has_length = plan.iterations > 0 || plan.duration.count() > 0 || plan.open_ended;
  if (!has_length || plan.max_duration.count() == 0 || request.output_dir.empty() ||
      request.output_dir.find('\0') != std::string::npos) {
    return Problem{"this npushim does not understand the request; upgrade it"};
  }
  if (!facts.obstacle.empty()) return Problem{facts.obstacle};
  if (!facts.accelerator.value_or(false)) {
    const ipc::Strings activities = ValuesOf(request.options, "activities");
    if (activities == ipc::Strings{"NPU"}) {
      return Problem{"the process has not initialised an accelerator; use --activities CPU"};
    }
    if (activities.empty() && HostHasAccelerator()) {
      request.warnings.emplace_back(
          "the process has not initialised an accelerator, so only the CPU is captured");
    }
  }
  if (plan.needs_steps() && !Offers(facts.capabilities, ipc::Capability::kSteps)) {
    return Problem{std::string(kNoStepsCounted) + "; use --duration-ms"};
  }
  if (plan.needs_steps() && !plan.begins_here && facts.step_source.value_or("").empty()) {
    if (plan.start_step < 0 || !facts.target.value_or(false)) {
      return Problem{
          "the process has no steps to count: it has built no optimizer and never called "
          "npushim.step(); use --duration-ms, or start it with NPUD_STEP_FN=module:function"};
    }
    request.warnings.emplace_back("the process had no steps to count yet when it was armed");
  }
  WarnOfIgnoredOptions(facts, request);
  request.warnings.insert(request.warnings.end(), facts.warnings.begin(), facts.warnings.end());
  return {};
}

void AdaptToProcess(const ipc::Facts& facts, bool steps_on_another_thread, Plan& plan) {
  Request& request = plan.request;
  if (request.own) return;
  if (facts.is_engine && !plan.limits.pause_s) plan.limits.pause_s = kEnginePauseSeconds;
  // These options hook into single threads, and have not been shown to be safe from another.
  request.all_threads = facts.all_threads && (!plan.needs_steps() || steps_on_another_thread) &&
                        !plan.IsOn("with_stack") && !plan.IsOn("profile_memory");
  plan.reaches_any_thread = request.all_threads || facts.has_event_loop;
  if (!facts.lasting_folder.empty() && !request.output_dir.starts_with('/')) {
    request.output_dir = facts.lasting_folder + "/" + request.output_dir;
  }
}

}  // namespace npud::shim
