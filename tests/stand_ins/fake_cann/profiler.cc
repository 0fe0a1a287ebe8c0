// The aclprof functions, with the states and failures of the CANN runtime's own:
//
// - A device's channel serves one process. Another's start succeeds all the same, and leaves the
//   metadata and the host's data, but no device data.
// - A warm-up begins the collection and drops its device data. Only a start clears the warm-up
//   flag, and a start that finds the flag set begins no collection of its own.
// - A path with certain characters fails aclprofInit, and aclprofStart then uses the previous one.
//
// The files have CANN's names. Their content is a line for each event, which only the tests'
// msprof reads.
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <optional>
#include <utility>

#include "tests/stand_ins/fake_cann/fake_cann.h"

namespace fake_cann {
namespace {

namespace fs = std::filesystem;

constexpr int kRepeatedInit = 100002;
constexpr int kNotInitialised = 100043;
constexpr int kAlreadyRunning = 100042;
constexpr int kProfilingFailure = 500005;

constexpr uint64_t kApiSwitch = 0x1;
constexpr uint64_t kTaskTimeSwitches = 0x2 | 0x800;

struct Config {
  uint32_t device;
  uint32_t metrics;
  uint64_t switches;
};

struct Collection {
  Config config;
  fs::path folder;
  int channel = -1;  // Locked, if this process has the device's channel.

  std::string DeviceSuffix() const { return "." + std::to_string(DriverId(config.device)); }
  fs::path DeviceFolder() const { return folder / ("device_" + DeviceSuffix().substr(1)); }
};

struct Profiler {
  std::mutex mutex;
  bool is_initialised = false;
  bool is_warming_up = false;
  bool is_started = false;
  fs::path result_path = ".";
  int collections = 0;
  std::optional<Collection> collection;
};

// Never destroyed: torch_npu's threads outlive static destructors.
Profiler& profiler = *new Profiler;

int64_t NowNs(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// Each file has a companion that says that it is whole.
void Append(const fs::path& path, const std::string& text) {
  std::ofstream(path, std::ios::app) << text << "\n";
  std::ofstream(path.string() + ".done") << "filesize:" << fs::file_size(path) << "\n";
}

void WriteMetadata(const Collection& collection, const std::string& name, const std::string& json) {
  Append(collection.folder / "host" / name, json);
  Append(collection.DeviceFolder() / (name + collection.DeviceSuffix()), json);
}

void WriteTimes(const Collection& collection, const std::string& name, const std::string& key) {
  WriteMetadata(collection, name,
                R"({"clockMonotonicRaw": ")" + std::to_string(NowNs(CLOCK_MONOTONIC_RAW)) + "\"" +
                    Member(key, std::to_string(NowNs(CLOCK_REALTIME) / 1000)) + "}");
}

void AppendEvent(const fs::path& path, const std::string& name) {
  const std::string padding(HasFault("much data") ? 1 << 16 : 0, ' ');
  Append(path, std::to_string(NowNs(CLOCK_REALTIME)) + " " + name + padding);
}

int Begin(const Config& config) {
  if (profiler.collection) return kAlreadyRunning;
  if (HasFault("start")) return kProfilingFailure;
  const std::string name = "PROF_" + std::to_string(1'000'000 + ++profiler.collections).substr(1) +
                           "_" + std::to_string(NowNs(CLOCK_REALTIME) / 100) + "_AAAAAAAA";
  Collection collection{config, profiler.result_path / name};
  fs::create_directories(collection.folder / "host/data");
  fs::create_directories(collection.DeviceFolder() / "data");
  WriteMetadata(collection, "info.json", R"({"CPU": [{"Frequency": "100"}]})");
  const std::string channel =
      Variable("FAKE_CANN_STATE") + "/channel" + std::to_string(PhysicalId(config.device));
  collection.channel = open(channel.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0666);
  if (flock(collection.channel, LOCK_EX | LOCK_NB) != 0) {
    Log("channel is taken");
    close(std::exchange(collection.channel, -1));
  }
  // Sampled values have a channel of their own, and say nothing about tasks.
  if (!HasFault("only metadata")) {
    AppendEvent(collection.DeviceFolder() /
                    ("data/lpmFreqConv.data" + collection.DeviceSuffix() + ".slice_0"),
                "1800");
  }
  profiler.collection = collection;
  return 0;
}

void End() {
  if (!profiler.collection) return;
  WriteTimes(*profiler.collection, "end_info", "collectionTimeEnd");
  close(profiler.collection->channel);
  profiler.collection.reset();
}

void LogWithConfig(const std::string& call, const Config& config) {
  Log(call, Member("device", config.device) + Member("metrics", config.metrics) +
                Member("switches", config.switches));
}

// The collection in progress, if it has one of `switches` and writes any data.
const Collection* Collecting(uint64_t switches) {
  const auto& collection = profiler.collection;
  const bool is_on = collection && (collection->config.switches & switches) != 0;
  return is_on && !HasFault("only metadata") ? &*collection : nullptr;
}

}  // namespace

void OnApiCall(const std::string& name) {
  const std::lock_guard lock(profiler.mutex);
  if (const Collection* collection = Collecting(kApiSwitch)) {
    AppendEvent(collection->folder / "host/data/aging.api_event.data.slice_0", name);
  }
}

void OnTask(const std::string& name) {
  const std::lock_guard lock(profiler.mutex);
  const Collection* collection = Collecting(kTaskTimeSwitches);
  if (collection == nullptr) return;
  AppendEvent(collection->folder / "host/data/aging.compact.task_track.slice_0", name);
  if (collection->channel < 0 || profiler.is_warming_up) return;
  const std::string file = "data/stars_soc.data" + collection->DeviceSuffix() + ".slice_0";
  AppendEvent(collection->DeviceFolder() / file, name);
}

extern "C" {

int aclprofInit(const char* path, size_t length) {
  const std::lock_guard lock(profiler.mutex);
  const std::string text(path, length);
  Log("aclprofInit", Member("path", text));
  if (profiler.is_initialised) return kRepeatedInit;
  if (text.find_first_of("\n\f\r\b\t\v\x7f\"'\\%><|&$;`") != std::string::npos) {
    return kInvalidParameter;
  }
  profiler.result_path = text;
  profiler.is_initialised = true;
  return 0;
}

int aclprofSetConfig(int kind, const char* value, size_t length) {
  Log("aclprofSetConfig", Member("kind", kind) + Member("value", std::string(value, length)));
  return 0;
}

Config* aclprofCreateConfig(const uint32_t* devices, uint32_t, uint32_t metrics, const void*,
                            uint64_t switches) {
  return new Config{devices[0], metrics, switches};
}

int aclprofDestroyConfig(const Config* config) {
  delete config;
  return config != nullptr ? 0 : kInvalidParameter;
}

int aclprofWarmup(const Config* config) {
  const std::lock_guard lock(profiler.mutex);
  LogWithConfig("aclprofWarmup", *config);
  if (!profiler.is_initialised) return kNotInitialised;
  profiler.is_warming_up = true;
  return Begin(*config);
}

int aclprofStart(const Config* config) {
  const std::lock_guard lock(profiler.mutex);
  LogWithConfig("aclprofStart", *config);
  profiler.is_initialised = true;
  if (std::exchange(profiler.is_started, true)) return 0;
  const int error = std::exchange(profiler.is_warming_up, false) ? 0 : Begin(*config);
  if (profiler.collection) WriteTimes(*profiler.collection, "start_info", "collectionTimeBegin");
  return error;
}

int aclprofStop(const Config*) {
  const std::lock_guard lock(profiler.mutex);
  Log("aclprofStop");
  if (!profiler.is_initialised) return 0;
  End();
  profiler.is_started = false;
  return 0;
}

int aclprofFinalize() {
  const std::lock_guard lock(profiler.mutex);
  Log("aclprofFinalize");
  End();
  profiler.is_initialised = false;
  return 0;
}

int aclprofGetSupportedFeaturesV2(size_t* count, void** features) {
  // Both structures begin with a pointer to their virtual functions, which no one calls.
  struct Feature {
    void* table;
    char name[64];
    void* info_table = nullptr;
    char is_compatible[16] = "1";
    char version[16] = "2";
    char component[16] = "all";
    char component_version[16] = "all";
    char log_line[128] = "unsupported";
  };
  static Feature known[] = {{nullptr, "ATTR"}, {nullptr, "MemoryAccess"}};
  *count = std::size(known);
  *features = known;
  return 0;
}

// The first wheels never return from a feature that they do not know.
int aclprofGetSupportedFeatures(size_t* count, void** features) {
  aclprofGetSupportedFeaturesV2(count, features);
  *count = 1;
  return 0;
}

}  // extern "C"

}  // namespace fake_cann
