// Lets npud take dynolog's command line and flag file.
#pragma once

#include <set>
#include <vector>

#include "common/base/expected.h"

namespace npud {

// Returns the words with each --flagfile read in, and each flag spelt as --long-name[=value].
// `switches` names npud's flags that take no value. A flag that only dynolog has becomes a warning.
Expected<std::vector<std::string>> ReadGflagsSyntax(const std::vector<std::string>& words,
                                                    const std::set<std::string>& switches,
                                                    std::vector<std::string>& warnings);

}  // namespace npud
