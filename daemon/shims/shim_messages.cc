#include "daemon/shims/shim_messages.h"

#include <sys/stat.h>

#include "common/api/capture_state.h"
#include "common/api/validate.h"
#include "ipc/launch.h"

namespace npud {
namespace {

constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxTextBytes = 4096;
constexpr int kMaxWarnings = 64;

std::optional<int64_t> Count(const ipc::Message& message, const char* key) {
  const int64_t value = message.GetInt(key, -1);
  return value >= 0 && value < (int64_t{1} << 60) ? std::optional(value) : std::nullopt;
}

// Jobs in two containers can both meet at 127.0.0.1:29500.
std::string NetworkSuffix(const ipc::Message& facts) {
  struct stat own {};
  const auto theirs = Count(facts, "loopback_namespace");
  if (!theirs || (stat("/proc/self/ns/net", &own) == 0 && std::cmp_equal(own.st_ino, *theirs))) {
    return "";
  }
  return "/net" + std::to_string(*theirs);
}

// An older shim names a device within its /dev. In the host's own, that is the physical device.
std::string DeviceIn(const ipc::Message& facts) {
  const std::string device = NameIn(facts, "device");
  const size_t at = device.find('@');
  struct stat own {};
  const bool is_in_own = at != std::string::npos && stat("/dev", &own) == 0 &&
                         device.substr(at + 1) == std::to_string(own.st_dev);
  return is_in_own ? device.substr(0, at) : device;
}

}  // namespace

std::string NameIn(const ipc::Message& message, const char* key) {
  return ValidUtf8(message.Get(key).substr(0, kMaxNameBytes));
}

std::string TextIn(const ipc::Message& message, const char* key) {
  return ValidUtf8(message.Get(key).substr(0, kMaxTextBytes));
}

ProcessFacts ToFacts(const ipc::Message& message) {
  return {.default_target = message.GetInt("target") != 0,
          .rank = Count(message, "rank"),
          .world_size = Count(message, "world_size"),
          .backend = NameIn(message, "backend"),
          .step_source = NameIn(message, "step_source"),
          .command = NameIn(message, "command"),
          .scheduler_job = NameIn(message, "scheduler_job"),
          .rendezvous = NameIn(message, "rendezvous") + NetworkSuffix(message),
          .is_rendezvous_local = ipc::IsLocalRendezvous(message.Get("rendezvous")),
          .device = DeviceIn(message),
          .confines_output = message.Has("confines_output")};
}

std::optional<RankReport> ToReport(const ipc::Message& message) {
  const auto state = ParseState(message.Get("state"));
  if (!state) return std::nullopt;
  v1::RankResult result;
  result.set_state(*state);
  if (const auto step = Count(message, "start_step")) result.set_start_step(*step);
  if (const auto steps = Count(message, "steps_captured")) result.set_steps_captured(*steps);
  if (const auto size = Count(message, "size_bytes")) result.set_size_bytes(*size);
  if (const auto us = Count(message, "pause_us"))
    result.set_pause_ms(static_cast<double>(*us) / 1e3);
  if (message.Has("path")) result.set_path(TextIn(message, "path"));
  if (message.Has("error")) result.set_error(TextIn(message, "error"));
  if (!IsFinal(*state)) {
    result.set_stuck(message.GetInt("stuck") != 0);
    result.set_held(message.GetInt("held") != 0);
    result.set_parsing(message.GetInt("parsing") != 0);
  }
  for (const std::string& warning : message.GetAll("warning")) {
    if (result.warnings_size() < kMaxWarnings) result.add_warnings(ValidUtf8(warning));
  }
  return RankReport{NameIn(message, "capture"),
                    {Count(message, "rank_count").value_or(1), Count(message, "created_unix_ms")},
                    std::move(result),
                    static_cast<int>(message.GetInt("round")),
                    message.Has("own")};
}

void ReadStacks(const ipc::Message& message, StackReader::Stacks& stacks) {
  stacks.heard = std::chrono::steady_clock::now();
  if (message.Has("waiting")) return;
  stacks.taken = stacks.heard;
  stacks.threads.clear();
  for (const auto& [key, text] : message.fields()) {
    if (key == "thread") stacks.threads.emplace_back().set_name(ValidUtf8(text));
    if (key == "frame" && !stacks.threads.empty())
      stacks.threads.back().add_frames(ValidUtf8(text));
  }
}

ipc::Message ToMessage(const ArmOrder& order) {
  ipc::Message message("arm");
  message.Set("capture", order.capture_id).Set("pid", order.pid);
  message.Set("rank_count", order.origin.rank_count);
  if (const auto created = order.origin.created_unix_ms) message.Set("created_unix_ms", *created);
  if (order.hold) message.Set("hold", 1);
  for (const std::string& root : order.output_roots) message.Add("output_root", root);
  for (const auto& [name, text] : order.options_for_shim) {
    message.Add(std::string(ipc::kOptionPrefix) + name, text);
  }
  return message;
}

}  // namespace npud
