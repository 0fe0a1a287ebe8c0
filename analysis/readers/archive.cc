#include "analysis/readers/archive.h"

#include <absl/strings/str_replace.h>
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <clocale>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <set>

#include "analysis/readers/folders.h"
#include "analysis/readers/input.h"
#include "common/base/text.h"
#include "common/base/unique_fd.h"

namespace npud::analysis {
namespace {

constexpr int64_t kMaxArchiveEntries = 1'000'000;
// Real traces shrink by up to 50 times. A small archive may always give kSmallArchiveBytes.
constexpr int64_t kMaxGrowth = 500;
constexpr int64_t kSmallArchiveBytes = 256 << 20;
// A job may write to the same disk.
constexpr double kMaxShareOfFreeSpace = 0.8;
constexpr char kOtherScratch[] = "; set TMPDIR to a folder with more free space";

struct ScratchFolders {
  std::mutex mutex;  // Held while a folder or a file is made.
  std::set<std::string> paths;
  std::atomic<bool> any = false;
};
ScratchFolders scratch_folders;

// libarchive gives names in the thread's encoding, and has none for those that it cannot hold.
class Utf8Locale {
 public:
  Utf8Locale() : own_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), earlier_(uselocale(own_)) {}
  Utf8Locale(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    uselocale(earlier_);
    if (own_ != nullptr) freelocale(own_);
  }

 private:
  locale_t own_;
  locale_t earlier_;
};

class ArchiveReader {
 public:
  explicit ArchiveReader(const std::string& path) : input_(path) {
    archive_read_support_format_tar(get());
    archive_read_support_format_zip(get());
    archive_read_support_filter_bzip2(get());
    archive_read_support_filter_xz(get());
    archive_read_support_filter_zstd(get());
    // A zip file has its index at the end. Input reads the rest, since it checks gzip's checksum.
    is_zip_ = Lower(path).ends_with(".zip");
    Check(is_zip_ ? archive_read_open_filename(get(), path.c_str(), 1 << 18)
                  : archive_read_open(get(), this, nullptr, ReadPart, nullptr));
  }

  // Null at the end.
  archive_entry* Next() {
    archive_entry* entry = nullptr;
    const int result = archive_read_next_header(get(), &entry);
    if (result != ARCHIVE_EOF) {
      Check(result == ARCHIVE_WARN ? ARCHIVE_OK : result);
      return entry;
    }
    while (!is_zip_ && input_.ReadMore(part_)) part_.clear();
    return nullptr;
  }

  // The next part of the entry's content. It is empty at the end.
  std::string_view Read() {
    const la_ssize_t size = archive_read_data(get(), content_.data(), content_.size());
    if (size < 0) Check(ARCHIVE_FATAL);
    return {content_.data(), static_cast<size_t>(size)};
  }

  [[noreturn]] void Fail(const std::string& cause) const { input_.Fail(cause); }

 private:
  archive* get() const { return archive_.get(); }

  static la_ssize_t ReadPart(archive* /*unused*/, void* context, const void** part) {
    auto& self = *static_cast<ArchiveReader*>(context);
    self.part_.clear();
    try {
      self.input_.ReadMore(self.part_);
    } catch (...) {
      self.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
    *part = self.part_.data();
    return std::ssize(self.part_);
  }

  void Check(int result) const {
    if (result == ARCHIVE_OK) return;
    if (failure_) std::rethrow_exception(failure_);
    const char* cause = archive_error_string(get());
    Fail("it cannot be unpacked (" + Trim(cause != nullptr ? cause : "it is damaged") +
         "); copy it again, or unpack it yourself");
  }

  Input input_;
  bool is_zip_ = false;
  std::string part_;
  std::string content_ = std::string(1 << 18, '\0');
  std::exception_ptr failure_;
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
};

UniqueFd CreateScratchFile(const std::filesystem::path& path) {
  const std::lock_guard lock(scratch_folders.mutex);
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  return UniqueFd(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
}

}  // namespace

bool IsArchive(const std::string& path) {
  return !FirstGroup(Lower(path), R"(\.(zip|tgz|tar|tar\.(gz|bz2|xz|zst))$)").empty() &&
         !IsFolder(path);
}

UnpackedArchive::UnpackedArchive(std::string archive) : archive_(std::move(archive)) {
  {
    const char* parent = std::getenv("TMPDIR");
    std::string folder =
        std::string(parent != nullptr && *parent != '\0' ? parent : "/tmp") + "/npuctl-XXXXXX";
    const std::lock_guard lock(scratch_folders.mutex);
    scratch_folders.any = true;
    if (mkdtemp(folder.data()) == nullptr) {
      scratch_folders.any = !scratch_folders.paths.empty();
      throw Error(archive_ + ": cannot make " + folder + " to unpack it: " + std::strerror(errno) +
                  "; set TMPDIR to another folder");
    }
    folder_ = *scratch_folders.paths.insert(std::filesystem::canonical(folder)).first;
  }
  try {
    Unpack();
  } catch (...) {
    Remove();
    throw;
  }
}

UnpackedArchive::~UnpackedArchive() { Remove(); }

void UnpackedArchive::Unpack() {
  const Utf8Locale locale;
  ArchiveReader reader(archive_);
  const auto most_by_size = std::max(
      kSmallArchiveBytes, kMaxGrowth * static_cast<int64_t>(std::filesystem::file_size(archive_)));
  const double most_by_space =
      kMaxShareOfFreeSpace * static_cast<double>(std::filesystem::space(folder_).available);
  int64_t written = 0;
  const auto check_room_for = [&](int64_t bytes) {
    if (bytes > most_by_size - written)
      reader.Fail(
          "the archive expands by more than the limit of 500 times; if that is expected, unpack it "
          "yourself");
    if (static_cast<double>(written + bytes) > most_by_space)
      reader.Fail(
          std::string("unpacking needs more than 80% of the free space in the temporary folder") +
          kOtherScratch);
  };
  int64_t count = 0;
  while (archive_entry* entry = reader.Next()) {
    if (++count > kMaxArchiveEntries)
      reader.Fail("the archive has more than the limit of 1,000,000 files; unpack it yourself");
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr || archive_entry_filetype(entry) != AE_IFREG ||
        archive_entry_hardlink(entry) != nullptr) {
      ++left_out_;
      continue;
    }
    const std::filesystem::path inside =
        std::filesystem::path(name).relative_path().lexically_normal();
    if (inside.empty() || *inside.begin() == "..")
      reader.Fail("the name " + Printable(name) +
                  " points outside the archive; create the archive from the folder itself");
    if (*inside.begin() == "__MACOSX") continue;
    check_room_for(archive_entry_size(entry));
    const auto fail_to_write = [&] {
      const int error = errno;
      reader.Fail("cannot unpack " + Printable(name) + ": " + std::strerror(error) +
                  (error == ENOSPC || error == EDQUOT ? kOtherScratch : "; unpack it yourself"));
    };
    const UniqueFd file = CreateScratchFile(folder_ / inside);
    if (!file) fail_to_write();
    for (std::string_view part = reader.Read(); !part.empty(); part = reader.Read()) {
      check_room_for(std::ssize(part));
      written += std::ssize(part);
      for (ssize_t size = 0; !part.empty(); part.remove_prefix(size)) {
        size = write(file.get(), part.data(), part.size());
        if (size < 0) fail_to_write();
      }
    }
    // Of several captures, the newest is used.
    const timespec time = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    futimens(file.get(), std::array{time, time}.data());
  }
}

void UnpackedArchive::Remove() {
  const std::lock_guard lock(scratch_folders.mutex);
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
  scratch_folders.paths.erase(folder_);
  scratch_folders.any = !scratch_folders.paths.empty();
}

bool UnpackedArchive::AnyExists() { return scratch_folders.any; }

void UnpackedArchive::RemoveAll() {
  scratch_folders.mutex.lock();
  std::error_code ignored;
  for (const std::string& path : scratch_folders.paths) std::filesystem::remove_all(path, ignored);
}

std::string UnpackedArchive::Content() const {
  const Paths top = ListFolder(folder_);
  return top.size() == 1 && !IsArchive(top[0]) ? top[0] : folder_;
}

std::string UnpackedArchive::WithOwnName(const std::string& text) const {
  return absl::StrReplaceAll(text, {{folder_, archive_}});
}

}  // namespace npud::analysis
