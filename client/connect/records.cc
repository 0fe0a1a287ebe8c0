#include "client/connect/records.h"

#include <set>

namespace npud {

std::vector<const v1::Record*> JoinRecords(RecordReplies& replies) {
  std::vector<const v1::Record*> records;
  std::set<std::tuple<std::string, std::string, int64_t, int64_t, int64_t>> seen;
  for (auto& [host, list] : replies) {
    if (!list.ok()) continue;
    for (v1::Record& record : *list->mutable_records()) {
      v1::Process& process = *record.mutable_process();
      if (!seen.emplace(process.host(), process.job(), process.pid(), process.rank(),
                        record.ending().unix_ms())
               .second)
        continue;
      if (!host.empty()) process.set_host(host);
      records.push_back(&record);
    }
  }
  return records;
}

}  // namespace npud
