// The files of msprof-analyze's cluster_analysis_output.
#pragma once

#include "analysis/analyses/communication.h"
#include "analysis/analyze.h"

namespace npud::analysis {

// The text files; and cluster_analysis.db too, if the input had a database.
void WriteClusterFiles(const std::vector<RankSteps>& ranks, const Communication& joined,
                       const std::string& folder, ClusterFiles wanted, Report& report);

}  // namespace npud::analysis
