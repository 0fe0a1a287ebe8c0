#include "daemon/dyno/event_file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <bit>
#include <cstring>
#include <fstream>

#include "common/base/unique_fd.h"
#include "tensorboard/event.pb.h"

namespace npud {
namespace {

static_assert(std::endian::native == std::endian::little, "the records are little-endian");

constexpr uint64_t kMaxEventBytes = 1 << 20;

template <typename Number>
std::string BytesOf(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// `bytes`, and then their CRC-32C in TensorFlow's masked form.
std::string WithChecksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78U);
  }
  return bytes + BytesOf<uint32_t>(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string RecordOf(const tensorboard::Event& event) {
  const std::string bytes = event.SerializeAsString();
  return WithChecksum(BytesOf<uint64_t>(bytes.size())) + WithChecksum(bytes);
}

// Nothing if the bytes or their checksum are not all there, or do not match.
std::optional<std::string> ReadChecked(std::istream& file, uint64_t size) {
  std::string stored(size + sizeof(uint32_t), '\0');
  file.read(stored.data(), std::ssize(stored));
  std::string bytes = stored.substr(0, size);
  return file && WithChecksum(bytes) == stored ? std::optional(std::move(bytes)) : std::nullopt;
}

std::optional<tensorboard::Event> ReadEvent(std::istream& file) {
  uint64_t size = 0;
  const auto header = ReadChecked(file, sizeof size);
  if (!header) return std::nullopt;
  std::memcpy(&size, header->data(), sizeof size);
  const auto bytes = size <= kMaxEventBytes ? ReadChecked(file, size) : std::nullopt;
  tensorboard::Event event;
  return bytes && event.ParseFromString(*bytes) ? std::optional(event) : std::nullopt;
}

std::string KindOf(const std::string& tag) { return tag.substr(0, tag.find('/')); }

absl::Status CannotWrite(const std::filesystem::path& path, const std::string& cause) {
  return absl::UnavailableError("cannot write " + path.string() + ": " + cause);
}

}  // namespace

absl::Status EventFile::Append(const std::vector<Scalar>& scalars) {
  if (!next_steps_) {
    if (absl::Status status = ReadSteps(); !status.ok()) return status;
  }
  std::error_code error;
  std::filesystem::create_directories(path_.parent_path(), error);
  if (error) return CannotWrite(path_, error.message());
  const UniqueFd file(
      open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0644));
  const off_t size = file ? lseek(file.get(), 0, SEEK_END) : -1;
  if (size < 0) return CannotWrite(path_, std::strerror(errno));

  std::map<std::string, int64_t> steps = *next_steps_;
  std::string records;
  for (const Scalar& scalar : scalars) {
    tensorboard::Event event;
    event.set_wall_time(scalar.unix_s);
    if (size == 0 && records.empty()) {
      event.set_file_version("brain.Event:2");
      records = RecordOf(event);
    }
    event.set_step(steps[KindOf(scalar.tag)]++);
    auto& value = *event.mutable_summary()->add_value();
    value.set_tag(scalar.tag);
    value.set_simple_value(static_cast<float>(scalar.value));
    records += RecordOf(event);
  }
  errno = ENOSPC;  // A short write sets none.
  if (write(file.get(), records.data(), records.size()) != std::ssize(records)) {
    const absl::Status failure = CannotWrite(path_, std::strerror(errno));
    if (ftruncate(file.get(), size) != 0) next_steps_.reset();
    return failure;
  }
  next_steps_ = std::move(steps);
  return absl::OkStatus();
}

absl::Status EventFile::ReadSteps() {
  std::map<std::string, int64_t> steps;
  std::ifstream file(path_, std::ios::binary);
  while (file && file.peek() != EOF) {
    const auto event = ReadEvent(file);
    if (!event) {
      // TensorBoard reads a folder's files in the order of their names, so this one comes first.
      const auto aside = path_.parent_path() / absl::StrCat("tfevents.", std::time(nullptr), ".pb");
      spdlog::warn("{} is damaged; it is kept as {}", path_.string(), aside.string());
      if (rename(path_.c_str(), aside.c_str()) == 0) break;
      return CannotWrite(aside, std::strerror(errno));
    }
    for (const auto& value : event->summary().value()) {
      steps[KindOf(value.tag())] = std::clamp<int64_t>(event->step(), 0, INT64_MAX / 2) + 1;
    }
  }
  next_steps_ = std::move(steps);
  return absl::OkStatus();
}

}  // namespace npud
