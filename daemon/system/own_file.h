#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <string>

namespace npud {

// A file that this daemon has just made at a path. The destructor removes it, unless
// another has taken its place. No other file gets its inode for as long as it is open.
class OwnFile {
 public:
  explicit OwnFile(std::string path) : path_(std::move(path)) { lstat(path_.c_str(), &made_); }
  OwnFile(const OwnFile&) = delete;
  ~OwnFile() {
    if (IsInPlace()) unlink(path_.c_str());
  }

  bool IsInPlace() const { return IsAt(path_, made_); }

  static bool IsAt(const std::string& path, const struct stat& file) {
    struct stat now {};
    return lstat(path.c_str(), &now) == 0 && now.st_dev == file.st_dev && now.st_ino == file.st_ino;
  }

 private:
  const std::string path_;
  struct stat made_ {};
};

}  // namespace npud
