#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "analysis/advisor/checks.h"
#include "analysis/analyses/operators.h"
#include "analysis/model/interval_union.h"
#include "analysis/why/causes.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

using Parts = std::initializer_list<std::string_view>;

constexpr double kLeastShare = 0.1;  // Of the time.

// What a stretch of the host's time costs: as much as the device waits in it. On the CPU that is
// all of it that lies in a step.
double CostUs(const Subject& subject, const Span& span) {
  const Profile& profile = subject.profile;
  if (profile.platform != Platform::kCpu) return subject.free.UsWithin(span.start, span.end);
  return profile.steps.empty() || profile.StepAt(span.start) != kNoStep ? span.us() : 0;
}

// The outermost host spans with one of `parts` in their names, of those that cost anything.
Total CallsOf(const Subject& subject, Parts parts) {
  const Profile& profile = subject.profile;
  std::vector<bool> matches(profile.names.size());
  for (Name name = 0; name < matches.size(); ++name)
    matches[name] = ContainsAny(profile.names[name], parts);
  const Outermost calls(profile, [&](const Span& span) { return matches[span.name]; });
  Total total;
  for (const Span* span : calls.spans()) {
    if (const double us = CostUs(subject, *span); us > 0) total.Add(us);
  }
  return total;
}

std::optional<Advice> AdviseIf(bool fires, const Total& calls, const char* what) {
  if (!fires) return std::nullopt;
  return Advice{calls.us, absl::StrFormat("%s: %.1f ms in %s", what, calls.us / 1000,
                                          Counted(calls.count, "call"))};
}

double FreeUs(const RankSteps& rank) {
  return rank.Sum(&StepTimes::free) + rank.Sum(&StepTimes::preparing);
}

std::optional<Advice> CheckFreeTime(const Subject& subject) {
  const double free = FreeUs(subject.rank);
  if (subject.rank.platform == Platform::kCpu || free <= kLeastShare * subject.rank.total_us())
    return std::nullopt;
  Advice advice{free, absl::StrFormat("the device is idle for %.1f ms, %.0f%% of the time",
                                      free / 1000, 100 * free / subject.rank.total_us())};
  const FreeCauses causes = subject.rank.free_causes();
  if (causes.empty()) return advice;
  const FreeCause& main = causes[0];
  absl::StrAppendFormat(&advice.evidence, "; the host spends %.1f ms of that time %s",
                        main.us / 1000, main.phrase);
  if (main.us > free / 2 && main.phrase != kLaunchingPhrase) {
    advice.remedy = main.phrase != kCopyingPhrase
                        ? why::RemedyFor(main.cause)
                        : "Remove .item(), .cpu() and synchronize() from the loop, and copy from "
                          "pinned memory with non_blocking=True.";
  }
  return advice;
}

std::optional<Advice> CheckPythonCode(const Subject& subject) {
  const FreeCauses causes = subject.rank.free_causes();
  const auto largest = std::ranges::find_if(causes, [](const FreeCause& each) {
    return each.cause == why::Cause::kHostCode && each.phrase.find("): ") != std::string::npos;
  });
  if (largest == causes.end() || largest->us < kLeastShare * subject.rank.total_us())
    return std::nullopt;
  return Advice{
      largest->us,
      absl::StrFormat("%.1f ms of free time is spent %s", largest->us / 1000, largest->phrase),
      kLeastShare * subject.rank.total_us()};
}

std::optional<Advice> CheckDataLoader(const Subject& subject) {
  const Total calls = CallsOf(subject, {"dataloader"});
  auto advice = AdviseIf(calls.count > 0, calls, "waiting for the next batch");
  if (advice) advice->least_us = kLeastShare * subject.rank.total_us();
  return advice;
}

std::optional<Advice> CheckCompilation(const Subject& subject) {
  const Total calls = CallsOf(subject, {"aclopcompileandexecute"});
  return AdviseIf(calls.count >= 20, calls, "aclopCompileAndExecute");
}

std::optional<Advice> CheckSynchronization(const Subject& subject) {
  Total waits;
  int64_t launches = 0;
  std::map<uint16_t, bool> has_just_launched;
  for (const Span& span : subject.profile.on_host) {
    if (span.kind != Kind::kRuntime) continue;
    const std::string& name = subject.profile.NameOf(span);
    if (name == "Node@launch" || name == "launch" || ContainsAny(name, {"launchkernel"})) {
      launches += static_cast<int64_t>(!std::exchange(has_just_launched[span.track], true) ||
                                       !name.starts_with("AscendCL"));
    } else if (ContainsAny(name, {"synchronizestream", "streamsynchronize"}) &&
               std::exchange(has_just_launched[span.track], false)) {
      waits.Add(span.us());
    }
  }
  // The waits are time in which the device works. What they cost is its idle time after them.
  if (waits.count * 2 <= launches || FreeUs(subject.rank) <= 0) return std::nullopt;
  return Advice{FreeUs(subject.rank),
                absl::StrFormat("%d of %d launches are followed by a wait for the stream",
                                waits.count, launches)};
}

std::optional<Advice> CheckAffinity(const Subject& subject) {
  if (subject.rank.platform != Platform::kNpu) return std::nullopt;
  Advice advice;
  std::map<std::string, Total> found;
  for (const auto& [call, fused] : std::initializer_list<std::pair<const char*, const char*>>{
           {"optimizer.step#adamw.step", "torch_npu.optim.NpuFusedAdamW"},
           {"optimizer.step#adam.step", "torch_npu.optim.NpuFusedAdam"},
           {"optimizer.step#sgd.step", "torch_npu.optim.NpuFusedSGD"},
           {"clip_grad_norm_", "the fused optimizer's clip_grad_norm_fused_"}}) {
    if (const Total calls = CallsOf(subject, {call}); calls.count > 0) found[fused] = calls;
  }
  // Runs of the operators that compute, without those that only make views.
  const std::pair<std::vector<std::string>, const char*> sequences[] = {
      {{"matmul", "softmax", "matmul"}, "torch_npu.npu_fusion_attention"},
      {{"bmm", "softmax", "bmm"}, "torch_npu.npu_fusion_attention"},
      {{"pow", "mean", "add", "rsqrt"}, "torch_npu.npu_rms_norm"},
      {{"chunk", "silu", "mul"}, "torch_npu.npu_swiglu"},
      {{"neg", "cat", "mul", "add"}, "torch_npu.npu_rotary_mul"},
      {{"gelu"}, "torch_npu.fast_gelu"}};
  const Outermost outermost = Outermost::Operators(subject.profile);
  std::vector<std::pair<std::string_view, const Span*>> calls;
  for (const Span* span : outermost.spans()) {
    const std::string_view name = subject.profile.NameOf(*span);
    const bool is_scaling =
        !calls.empty() && (calls.back().first == "matmul" || calls.back().first == "bmm") &&
        StartsWithAny(name, {"aten::mul", "aten::div", "aten::add", "aten::masked_fill"});
    if (name.starts_with("aten::") && !is_scaling &&
        !ContainsAny(name, {"view", "transpose", "reshape", "slice", "squeeze", "contiguous",
                            "aten::to", "dropout"})) {
      calls.emplace_back(name.substr(6), span);
    }
  }
  std::vector<std::pair<Ns, double>> launches;  // With the kernel's length.
  for (const Span& span : subject.profile.on_device) {
    if (span.kind == Kind::kKernel && span.launched != 0)
      launches.emplace_back(span.launched, span.us());
  }
  std::ranges::sort(launches);
  const auto launched_us = [&](const Span& run) {
    double us = 0;
    for (auto each = std::ranges::lower_bound(launches, std::pair(run.start, 0.0));
         each != launches.end() && each->first <= run.end; ++each)
      us += each->second;
    return us;
  };
  for (const auto& [names, fused] : sequences) {
    for (size_t at = 0; at + names.size() <= calls.size(); ++at) {
      const auto first = calls.begin() + static_cast<ptrdiff_t>(at);
      if (!std::equal(names.begin(), names.end(), first,
                      [](const auto& name, const auto& call) { return call.first == name; }))
        continue;
      const Span run{first->second->start, calls[at + names.size() - 1].second->end};
      if (const double us = CostUs(subject, run) + launched_us(run); us > 0) found[fused].Add(us);
    }
  }
  for (const auto& [fused, total] : found) {
    advice.stake_us += total.us;
    absl::StrAppendFormat(&advice.evidence, "%s%s could replace %.1f ms (%d found)",
                          advice.evidence.empty() ? "" : "; ", fused, total.us / 1000, total.count);
  }
  return found.empty() ? std::nullopt : std::optional(advice);
}

// Only what someone has set to a costly value: a default is no finding.
std::optional<Advice> CheckVariables(const Subject& subject) {
  const Json& variables = Member(subject.rank.metadata, "ENV_VARIABLES");
  std::vector<std::string> found;
  const auto flag = [&](const char* name, double least, double most, const char* effect) {
    const auto value = ParseNumber(TextIn(variables, name));
    if (value.ok() && *value >= least && *value <= most)
      found.push_back(absl::StrCat(name, "=", TextIn(variables, name), " ", effect));
  };
  flag("ASCEND_LAUNCH_BLOCKING", 1, 1, "makes the host wait for every kernel");
  flag("ASCEND_GLOBAL_LOG_LEVEL", 0, 2, "enables logging below the error level");
  flag("ACLNN_CACHE_LIMIT", 0, 9999, "is below 10000");
  for (const char* name : {"HCCL_RDMA_TC", "HCCL_RDMA_SL", "HCCL_ALGO"}) {
    if (!TextIn(variables, name).empty())
      found.push_back(
          absl::StrCat(name, "=", TextIn(variables, name), " overrides HCCL's automatic setting"));
  }
  if (ContainsAny(TextIn(variables, "PYTORCH_NPU_ALLOC_CONF"), {"expandable_segments:false"}))
    found.emplace_back("expandable_segments is disabled");
  if (found.empty()) return std::nullopt;
  const auto idle =
      TextIn(variables, "ASCEND_LAUNCH_BLOCKING") == "1" ? CheckFreeTime(subject) : std::nullopt;
  return Advice{idle ? idle->stake_us : 0, Join(found, "; ")};
}

std::optional<Advice> CheckMemoryCalls(const Subject& subject) {
  const Total calls = CallsOf(subject, {"aclmallocmeminner", "aclrtfree", "cudamalloc", "cudafree",
                                        "hipmalloc", "hipfree"});
  return AdviseIf(calls.us >= 10'000, calls, "allocating and freeing memory in the driver");
}

// Where collections were not recorded: long gaps on the device in which the host calls nothing.
Total SilentGaps(const Subject& subject) {
  const Profile& profile = subject.profile;
  constexpr Ns kMinGap = 200'000'000;
  Total gaps;
  IntervalUnion busy;
  auto call = profile.on_host.begin();
  Ns explained_until = INT64_MIN;  // One call may span several gaps.
  for (const Span& span : profile.on_device) {
    if (busy.us() > 0 && span.start - busy.last() > kMinGap) {
      IntervalUnion active;
      active.Add(busy.last(), std::min(explained_until, span.start));
      for (; call != profile.on_host.end() && call->start < span.start; ++call) {
        const bool explains =
            call->kind != Kind::kModule &&
            (call->kind != Kind::kAnnotation || ContainsAny(profile.NameOf(*call), {"dataloader"}));
        if (!explains) continue;
        active.Add(std::max(call->start, busy.last()), std::min(call->end, span.start));
        explained_until = std::max(explained_until, call->end);
      }
      const double us = subject.free.UsWithin(busy.last(), span.start);
      if (us > ToMicroseconds(kMinGap) && active.us() < us / 100) gaps.Add(us);
    }
    busy.Add(span);
  }
  return gaps;
}

std::optional<Advice> CheckGarbageCollection(const Subject& subject) {
  Total recorded;
  for (const Span& span : subject.profile.on_host) {
    if (span.kind == Kind::kGarbageCollection && CostUs(subject, span) >= 1000)
      recorded.Add(CostUs(subject, span));
  }
  if (recorded.count > 0) return AdviseIf(true, recorded, "garbage collections of 1 ms or more");
  const Total gaps = subject.profile.on_host.empty() || subject.rank.platform == Platform::kCpu
                         ? Total()
                         : SilentGaps(subject);
  if (gaps.count == 0) return std::nullopt;
  return Advice{
      gaps.us,
      absl::StrCat(
          "garbage collections were not recorded, but the host makes no calls during ",
          Counted(gaps.count, "gap"), " of over 200 ms; to confirm the cause, use ",
          subject.rank.platform == Platform::kNpu ? "--gc-detect-threshold 1" : "'npuctl why'")};
}

std::optional<Advice> CheckSyncBatchNorm(const Subject& subject) {
  const Total calls = CallsOf(subject, {"syncbatchnorm"});
  return AdviseIf(calls.count >= 20, calls, "SyncBatchNorm");
}

}  // namespace

std::vector<Check> HostChecks() {
  return {
      {"free_time", "schedule", "The device waits for the host",
       "Launch fewer and larger operators: use a larger batch, fused operators or graph mode. "
       "Recording stacks and shapes adds host time, so confirm this finding with a capture that "
       "records neither.",
       CheckFreeTime},
      {"python_code", "schedule", "A slow Python function", why::RemedyFor(why::Cause::kHostCode),
       CheckPythonCode},
      {"data_loader", "schedule", "Slow data loader",
       "Increase num_workers, set pin_memory=True and persistent_workers=True, and keep the data "
       "on a local disk.",
       CheckDataLoader},
      {"operator_compilation", "schedule", "Operators are compiled at run time",
       "Call torch_npu.npu.set_compile_mode(jit_compile=False), and set "
       "torch_npu.npu.config.allow_internal_format = False.",
       CheckCompilation},
      {"stream_synchronization", "schedule", "The host synchronises after most kernel launches",
       "Unset ASCEND_LAUNCH_BLOCKING (on a GPU, CUDA_LAUNCH_BLOCKING). Remove .item(), .cpu() and "
       "synchronize() from the loop.",
       CheckSynchronization},
      {"affinity_api", "schedule", "Code that a fused NPU operator can replace",
       "Use the fused operator or optimizer, and check that the loss is unchanged.", CheckAffinity},
      {"environment", "schedule", "Environment variables that can slow the job",
       "Unset these variables, unless your cluster requires them.", CheckVariables},
      {"memory_calls", "schedule", "Device memory is repeatedly allocated and freed",
       "Do not call empty_cache() in the loop. Set expandable_segments:True in "
       "PYTORCH_NPU_ALLOC_CONF or PYTORCH_CUDA_ALLOC_CONF.",
       CheckMemoryCalls},
      {"garbage_collection", "schedule", "Python's garbage collector",
       "Call gc.freeze() after start-up. Alternatively, call gc.disable(), and then call "
       "gc.collect() at the same step on every rank.",
       CheckGarbageCollection},
      {"sync_batch_norm", "schedule", "SyncBatchNorm",
       "Use plain BatchNorm if each rank's batch is large enough.", CheckSyncBatchNorm}};
}

}  // namespace npud::analysis
