#pragma once

#include <chrono>
#include <cstdio>
#include <string>

namespace npud {

// One line that redraws itself on a terminal; elsewhere, a plain line for each change.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(FILE* out);
  ~ProgressDisplay();

  // `detail` changes too often for a pipe, so only a terminal gets it.
  void Show(const std::string& line, const std::string& detail = "");

 private:
  FILE* out_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const bool terminal_;
  unsigned frame_ = 0;
  std::string last_line_;
};

}  // namespace npud
