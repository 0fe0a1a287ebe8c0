// Gets the records that 'npuctl why' judges.
#pragma once

#include <chrono>
#include <map>
#include <set>

#include "analysis/why/why.h"
#include "client/connect/records.h"

namespace npud {

// From a few hosts it gets every record. From many it gets summaries, and then the full records
// that the analysis asks for.
class WhyRecords {
 public:
  // With `keeps_all`, records() also has those that were read later.
  WhyRecords(Fleet& fleet, v1::Selector selector, double last_s, bool keeps_all);
  explicit WhyRecords(v1::RecordList saved);

  std::vector<why::Answer> Explain(why::Options options);

  const std::vector<const v1::Record*>& records() const { return records_; }
  const std::vector<HostError>& errors() const { return errors_; }
  size_t host_count() const { return replies_.size(); }

 private:
  using Time = std::chrono::steady_clock::time_point;

  // Hosts answer at different moments. This gives every time "ago" as of `as_of_`.
  void Align(v1::RecordList& list, Time received) const;
  // Leaves those hosts' records of the job in `full_`.
  void ReadHosts(const std::string& job, const std::set<std::string>& hosts);
  void ReadInFull(std::vector<const v1::Record*>& run);

  Fleet* fleet_ = nullptr;
  v1::GetRecordsRequest request_;
  bool keeps_all_ = false;
  Time as_of_;
  RecordReplies replies_;
  std::vector<const v1::Record*> records_;
  std::vector<HostError> errors_;
  std::map<std::string, size_t> index_of_host_;
  std::string job_of_full_;
  std::map<std::string, absl::StatusOr<v1::RecordList>> full_;  // By host.
  std::map<const v1::Record*, v1::Record> replacements_;  // By the summary that each replaces.
};

}  // namespace npud
