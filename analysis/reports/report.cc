#include "analysis/reports/report.h"

#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>

namespace npud::analysis {
namespace {

std::atomic<const char*> unpublished = nullptr;

}  // namespace

std::string CellText(const Json& cell) {
  if (cell.is_number_float()) return absl::StrFormat("%.3f", cell.get<double>());
  return cell.is_string() ? cell.get<std::string>() : cell.is_null() ? "" : cell.dump();
}

DraftFile::DraftFile(std::string path) : path_(std::move(path)) {
  const std::filesystem::path folder = ("." / std::filesystem::path(path_)).parent_path();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  draft_ = folder / ".npuctl-XXXXXX";
  const int file = mkstemp(draft_.data());
  if (file < 0) Fail(error ? error.message() : std::strerror(errno));
  unpublished = draft_.c_str();
  const mode_t mask = umask(0077);
  umask(mask);
  fchmod(file, 0640 & ~mask);
  close(file);
}

void DraftFile::RemoveUnpublished() {
  if (const char* name = unpublished) unlink(name);
}

DraftFile::~DraftFile() {
  unlink(draft_.c_str());
  unpublished = nullptr;
}

void DraftFile::Publish(Report& report) {
  if (std::rename(draft_.c_str(), path_.c_str()) != 0) Fail(std::strerror(errno));
  report.files.push_back(path_);
}

void DraftFile::Fail(const std::string& cause) const {
  throw Error("cannot write " + path_ + ": " + cause + "; choose another --output-path");
}

void WriteTextFile(const std::string& path, const std::string& text, Report& report) {
  DraftFile draft(path);
  if (!(std::ofstream(draft.name()) << text << std::flush)) draft.Fail(std::strerror(errno));
  draft.Publish(report);
}

std::string Timestamp() {
  return absl::FormatTime("%Y%m%d%H%M%S", absl::Now(), absl::LocalTimeZone());
}

}  // namespace npud::analysis
