// What users name as an analysis's input: a path, an archive, or a capture's id.
#pragma once

#include <functional>
#include <list>

#include "analysis/readers/archive.h"
#include "analysis/reports/report.h"

namespace npud {

class AnalysisInputs {
 public:
  // Runs `analysis`. Its report and its errors name the archives, and not their scratch folders.
  static analysis::Report With(const std::function<analysis::Report(AnalysisInputs&)>& analysis);

  // The files and folders that `input` stands for. They last as long as this object.
  std::vector<std::string> PathsOf(const std::string& input);

 private:
  std::string WithOwnNames(std::string text) const;
  void RestoreNames(analysis::Json& json) const;

  std::list<analysis::UnpackedArchive> archives_;
  std::vector<std::string> notes_;
};

}  // namespace npud
