#include "daemon/records/flight_recorder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <deque>
#include <map>
#include <nlohmann/json.hpp>

namespace npud {
namespace {

constexpr off_t kMaxDumpBytes = 16 << 20;
constexpr size_t kMaxGroups = 64;
constexpr size_t kCollectivesPerGroup = 8;
constexpr int kMaxDumpDepth = 8;

std::string ShortText(const nlohmann::json& value) {
  // As ASCII, so that it can be cut anywhere.
  const std::string text = value.dump(-1, ' ', true);
  return (value.is_string() ? text.substr(1, text.size() - 2) : text).substr(0, 200);
}

}  // namespace

void ReadCollectives(int memory, v1::Record& record) {
  using nlohmann::json;
  struct stat file {};
  if (fstat(memory, &file) != 0 || file.st_size > kMaxDumpBytes) return;
  std::string text(file.st_size, '\0');
  if (pread(memory, text.data(), text.size(), 0) != file.st_size) return;
  std::map<std::string, std::deque<v1::Record::Collective>> groups;
  const auto add = [&](json& entry) {
    // Of its fields, "state" and the times of completion are not kept up to date by every backend.
    const json& group = entry["process_group"];
    const json& number = entry["collective_seq_id"];
    if (!group.is_array() || group.empty() || !number.is_number_integer() ||
        entry["is_p2p"] == true)
      return;
    v1::Record::Collective collective;
    collective.set_group(ShortText(group[0]));
    collective.set_number(number.get<int64_t>());
    const std::string name = ShortText(entry["profiling_name"]);
    collective.set_name(name.substr(name.find(':') + 1));
    collective.set_inputs(ShortText(entry["input_sizes"]) + " " + ShortText(entry["input_dtypes"]));
    collective.set_pending(entry["retired"] == false);
    if (groups.size() == kMaxGroups && !groups.contains(collective.group())) return;
    auto& latest = groups[collective.group()];
    latest.push_back(std::move(collective));
    if (latest.size() > kCollectivesPerGroup)
      latest.erase(latest.begin() + (latest[0].pending() ? 1 : 0));
  };
  // Each entry is dropped once it has been read, and so is all that nests too deeply.
  const auto on_value = [&](int depth, json::parse_event_t event, json& value) {
    if (event != json::parse_event_t::object_end || depth != 3) return depth <= kMaxDumpDepth;
    add(value);
    return false;
  };
  if (json::parse(text, on_value, false).is_discarded()) return;
  for (auto& [name, latest] : groups) {
    for (auto& collective : latest) *record.add_collectives() = std::move(collective);
  }
}

}  // namespace npud
