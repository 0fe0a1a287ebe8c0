#include "daemon/shims/shim_messages.h"

#include <absl/strings/escaping.h>
#include <sys/stat.h>

#include "common/api/capture_state.h"
#include "common/api/validate.h"
#include "ipc/launch.h"

namespace npud {
namespace {

constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxTextBytes = 4096;
constexpr int kMaxWarnings = 64;

ipc::Number Count(const ipc::Number& value) {
  return value >= 0 && value < (int64_t{1} << 60) ? value : std::nullopt;
}

// Jobs in two containers can both meet at 127.0.0.1:29500.
std::string NetworkSuffix(const ipc::Facts& facts) {
  struct stat own {};
  const auto theirs = Count(facts.loopback_namespace);
  if (!theirs || (stat("/proc/self/ns/net", &own) == 0 && std::cmp_equal(own.st_ino, *theirs))) {
    return "";
  }
  return "/net" + std::to_string(*theirs);
}

// An older shim names a device within its /dev. In the host's own, that is the physical device.
std::string DeviceIn(const ipc::Facts& facts) {
  const std::string device = BoundedName(facts.device);
  const size_t at = device.find('@');
  struct stat own {};
  const bool is_in_own = at != std::string::npos && stat("/dev", &own) == 0 &&
                         device.substr(at + 1) == std::to_string(own.st_dev);
  return is_in_own ? device.substr(0, at) : device;
}

}  // namespace

std::string BoundedName(const std::string& name) {
  return ValidUtf8(name.substr(0, kMaxNameBytes));
}
std::string BoundedText(const std::string& text) {
  return ValidUtf8(text.substr(0, kMaxTextBytes));
}

ProcessFacts ToFacts(const ipc::Facts& facts) {
  return {.default_target = facts.target.value_or(false),
          .rank = Count(facts.rank),
          .world_size = Count(facts.world_size),
          .backend = BoundedName(facts.backend),
          .step_source = BoundedName(facts.step_source.value_or("")),
          .command = BoundedName(facts.command),
          .scheduler_job = BoundedName(facts.scheduler_job),
          .rendezvous = BoundedName(facts.rendezvous) + NetworkSuffix(facts),
          .is_rendezvous_local = ipc::IsLocalRendezvous(facts.rendezvous),
          .device = DeviceIn(facts),
          .confines_output = facts.confines_output,
          .has_accelerator = facts.accelerator.value_or(false),
          .role = BoundedName(facts.role),
          .framework_job = BoundedName(facts.framework_job),
          .group = BoundedName(facts.group),
          .is_service = facts.is_service,
          .directs = facts.directs,
          .stopped_job = BoundedName(facts.stopped_job)};
}

std::optional<RankReport> ToReport(const ipc::Report& report) {
  // The two protocols give a state the same name.
  const auto state = report.state ? ParseState(std::string(NameOf(*report.state))) : std::nullopt;
  if (!state) return std::nullopt;
  v1::RankResult result;
  result.set_state(*state);
  if (const auto step = Count(report.start_step)) result.set_start_step(*step);
  if (const auto steps = Count(report.steps_captured)) result.set_steps_captured(*steps);
  if (const auto size = Count(report.size_bytes)) result.set_size_bytes(*size);
  if (const auto us = Count(report.pause_us)) result.set_pause_ms(static_cast<double>(*us) / 1e3);
  if (!report.path.empty()) result.set_path(BoundedText(report.path));
  if (!report.error.empty()) result.set_error(BoundedText(report.error));
  if (!IsFinal(*state)) {
    result.set_stuck(report.stuck);
    result.set_held(report.held);
    result.set_parsing(report.parsing);
  }
  for (const std::string& warning : report.warnings) {
    if (result.warnings_size() < kMaxWarnings) result.add_warnings(ValidUtf8(warning));
  }
  Origin origin{Count(report.rank_count).value_or(1), Count(report.created_unix_ms)};
  absl::Base64Unescape(BoundedText(report.memo), &origin.memo);
  return RankReport{BoundedName(report.capture), std::move(origin), std::move(result),
                    static_cast<int>(report.round.value_or(0)), report.own};
}

void ReadStacks(const ipc::Stacks& answer, StackReader::Stacks& stacks) {
  stacks.heard = std::chrono::steady_clock::now();
  if (answer.waiting && answer.threads.empty()) return;
  (answer.waiting ? stacks.taken_without_gil : stacks.taken) = stacks.heard;
  stacks.threads.clear();
  for (const ipc::Thread& thread : answer.threads) {
    stacks.threads.emplace_back().set_name(ValidUtf8(thread.name));
    for (const std::string& frame : thread.frames)
      stacks.threads.back().add_frames(ValidUtf8(frame));
  }
}

ipc::Arm ToArm(const ArmOrder& order) {
  return {.capture = order.capture_id,
          .pid = order.pid,
          .rank_count = order.origin.rank_count,
          .created_unix_ms = order.origin.created_unix_ms,
          .memo = absl::Base64Escape(order.origin.memo),
          .job = order.job,
          .total_ranks = order.total_ranks,
          .hold = order.hold,
          .output_roots = order.output_roots,
          .options = order.options_for_shim};
}

}  // namespace npud
