// The readers, and the analyses behind them. The first byte chooses which file the rest is.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "analysis/advisor/checks.h"
#include "analysis/analyses/breakdown.h"
#include "analysis/analyses/clocks.h"
#include "analysis/analyses/verdict.h"
#include "analysis/readers/sources.h"
#include "tests/fuzz/targets.h"

void npud::fuzz::Profile(std::string_view bytes) {
  using namespace npud::analysis;
  constexpr const char* kFiles[] = {
      "trace_view.json",           "kernel_details.csv",         "step_trace_time.csv",
      "operator_memory.csv",       "communication.json",         "analysis.db",
      "communication_matrix.json", "ascend_pytorch_profiler.db", "../a.manifest"};
  static const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("npud-fuzz-" + std::to_string(getpid()));
  if (bytes.empty()) return;
  const std::filesystem::path output = folder / "ASCEND_PROFILER_OUTPUT";
  const size_t choice = static_cast<unsigned char>(bytes[0]) % std::size(kFiles);
  std::filesystem::create_directories(output);
  std::ofstream(output / kFiles[choice]) << bytes.substr(1);
  if (choice > 2 && choice != 7) std::ofstream(output / kFiles[2]) << "Step,Computing\n1,1\n";
  try {
    std::vector<std::string> notes;
    analysis::Profile profile = Load(FindSources(folder.string(), notes)[0], Depth::kEverything);
    const Breakdown breakdown(profile);
    Intervals free;
    const std::vector<RankSteps> ranks = {TakeSteps(profile, &free)};
    for (const auto& checks : {HostChecks(), DeviceChecks(), KernelChecks()}) {
      for (const Check& check : checks) check.run({profile, ranks[0], free});
    }
    Judge(ranks, JoinCommunication(ranks));
    RankClock clock(profile);
    AlignClocks({&clock}, folder);
  } catch (const Error&) {
  } catch (const analysis::Json::exception&) {
  }
  std::filesystem::remove_all(folder);
}
