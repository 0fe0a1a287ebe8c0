// Traces that arrive as a tar or zip archive.
#pragma once

#include <string>

namespace npud::analysis {

// By its name.
bool IsArchive(const std::string& path);

// An archive's files, in a scratch folder that lasts as long as this object.
class UnpackedArchive {
 public:
  // An Error if it is damaged, past a limit, or has a name that leads out of the folder.
  explicit UnpackedArchive(std::string archive);
  UnpackedArchive(const UnpackedArchive&) = delete;
  ~UnpackedArchive();

  // A signal's handler may call this.
  static bool AnyExists();
  // For a process that is about to end. Nothing more can be unpacked afterwards.
  static void RemoveAll();

  // The folder, or the one file or folder that the archive has at its top.
  std::string Content() const;
  // Links and other special files.
  int64_t left_out() const { return left_out_; }
  // Replaces the scratch folder's path by the archive's.
  std::string WithOwnName(const std::string& text) const;

 private:
  void Unpack();
  void Remove();

  const std::string archive_;
  std::string folder_;
  int64_t left_out_ = 0;
};

}  // namespace npud::analysis
