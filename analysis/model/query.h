#pragma once

#include <string>
#include <vector>

namespace npud::analysis {

// Which traces to analyse, and how to read them.
struct Query {
  std::vector<std::string> paths;
  std::string role;                              // Empty for any.
  std::vector<std::string> communication_names;  // Further parts of names that communicate.
};

}  // namespace npud::analysis
