// The analyses. Each throws Error, and lists in its report the files that it has written.
#pragma once

#include "analysis/model/query.h"
#include "analysis/reports/report.h"

namespace npud::analysis {

// With an empty `output`, it writes nothing. Each role gets a summary of its own.
Report Summarize(const Query& query, const std::string& output);

struct ClusterFiles {
  bool times = true;
  bool matrix = true;
};
struct ClusterOptions {
  ClusterFiles files;
  std::vector<int64_t> ranks;  // Empty for all.
  std::optional<int32_t> step;
};
// Writes `output`/cluster_analysis_output.
Report AnalyzeCluster(const Query& query, const ClusterOptions& options, const std::string& output);

struct CompareOptions {
  std::optional<int32_t> base_step;
  std::optional<int32_t> step;
  std::map<std::string, std::string> operator_names;  // What to call an operator, on either side.
};
// The query has two paths, and the first is the base.
Report Compare(const Query& query, const CompareOptions& options, const std::string& output);

// `topic` is all, computation or schedule.
Report Advise(const Query& query, const std::string& topic, const std::string& output);

// `output` is the file; one whose name ends in .gz is compressed.
Report Merge(const Query& query, const std::string& output);

}  // namespace npud::analysis
