// The analyses. Each throws Error, and lists in its report the files that it has written.
#pragma once

#include "analysis/reports/report.h"

namespace npud::analysis {

// Each takes only the traces of `role`, unless that is empty.

// With an empty `output`, it writes nothing. Each role gets a summary of its own.
Report Summarize(const std::vector<std::string>& paths, const std::string& output,
                 const std::string& role = "");

struct ClusterFiles {
  bool times = true;
  bool matrix = true;
};
// Writes `output`/cluster_analysis_output.
Report AnalyzeCluster(const std::string& path, const std::string& output, ClusterFiles wanted,
                      const std::string& role = "");

Report Compare(const std::string& path, const std::string& base_path, const std::string& output);

// `topic` is all, computation or schedule.
Report Advise(const std::string& path, const std::string& topic, const std::string& output,
              const std::string& role = "");

// `output` is the file; one whose name ends in .gz is compressed.
Report Merge(const std::string& path, const std::string& output);

}  // namespace npud::analysis
