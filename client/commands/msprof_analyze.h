// Runs the vendor's msprof-analyze, for what npuctl does not do itself.
#pragma once

#include "analysis/reports/report.h"

namespace npud {

// `words` stand before its -d and -o. It has worked if it leaves a new file below `output` whose
// path there starts with `wanted`. Throws analysis::Error.
analysis::Report RunMsprofAnalyze(std::vector<std::string> words, const std::string& input,
                                  const std::string& output, const std::string& wanted);

}  // namespace npud
