// Each reader adds what its files hold to a profile.
#pragma once

#include "analysis/model/profile.h"

namespace npud::analysis {

enum class Depth {
  kSteps,    // Where the vendor reports step times, no spans at all.
  kSummary,  // No short runtime calls, modules, shapes, link tasks or single allocations.
  kEverything,
};

// Kineto's or Ascend's. If the profile already has kernels, it only adds their launch times.
void ReadTimelines(const std::vector<std::string>& slices, Depth depth, Profile& profile);

// kernel_details.csv, or msprof's op_summary.
void ReadKernelTable(const std::string& path, Profile& profile);
void ReadStepTable(const std::string& path, Profile& profile);
void ReadMemoryRecords(const std::string& path, Profile& profile);
void ReadOperatorMemory(const std::string& path, Profile& profile);

// ascend_pytorch_profiler_<rank>.db and its like. With Depth::kSteps, only the rank and the host.
void ReadProfilerDatabase(const std::string& path, Depth depth, Profile& profile);
// analysis.db: step times and communication.
void ReadAnalysisDatabase(const std::string& path, Profile& profile);

// Files a host span by its name. A step's range goes to the steps, and to no span.
void AddHostSpan(Span span, Profile& profile);
// Fills in what follows from an Ascend kernel's name and core. It calls `counters` for a new
// Detail.
void AddAscendKernel(Span span, Detail detail, std::optional<bool> uses_cube, Profile& profile,
                     const std::function<KernelCounters()>& counters = nullptr);
// For a finished profile. It notes what it changes.
void RepairImpossibleTimes(Profile& profile);

}  // namespace npud::analysis
