// A folder for one GoogleTest, which is removed with all that it holds.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <system_error>

namespace npud {

class TempFolder {
 public:
  TempFolder() : path_(std::filesystem::temp_directory_path() / "npud-test-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), path_);
  }
  TempFolder(const TempFolder&) = delete;
  ~TempFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

  // Makes the folders on the way, and returns the file's path.
  std::string Write(const std::string& name, const std::string& bytes) const {
    const std::filesystem::path file = *this / name;
    std::filesystem::create_directories(file.parent_path());
    std::filesystem::remove(file);  // Truncating would make some file systems wait for the disk.
    std::ofstream(file) << bytes;
    return file;
  }

  std::string Read(const std::string& name) const {
    return (std::ostringstream() << std::ifstream(*this / name).rdbuf()).str();
  }

 private:
  std::string path_;
};

}  // namespace npud
