// Reading files, plain or gzipped. Every failure is an Error that names the file.
#pragma once

#include <atomic>
#include <memory>

#include "analysis/model/profile.h"

struct gzFile_s;

namespace npud::analysis {

// Bytes of all files, as they are on disk, that this process has read.
std::atomic<int64_t>& BytesRead();

class Input {
 public:
  explicit Input(std::string path);

  // Appends the next part. Returns false at the end.
  bool ReadMore(std::string& buffer);
  [[noreturn]] void Fail(const std::string& cause) const;

 private:
  std::string path_;
  std::shared_ptr<gzFile_s> file_;
  int64_t offset_ = 0;
  bool at_start_ = true;
};

Json ReadJsonFile(const std::string& path);
// Null if it is not a JSON value of a sane depth.
Json ParseShallowJson(std::string_view text);

// Exact for any decimal, which a double is not at 19 digits. Nothing unless it is a plausible time.
std::optional<Ns> ParseMicroseconds(std::string_view text);
// The duration is clamped, so that sums cannot overflow.
Ns EndOf(Ns start, Ns duration);

}  // namespace npud::analysis
