#include "client/commands/why_records.h"

#include <cmath>

#include "analysis/why/summaries.h"

namespace npud {
namespace {

// A rank's pid may be that of an earlier run's, in a container. It may also have ended since.
bool IsRecordOf(const v1::Record& summary, const v1::Record& full) {
  return full.process().pid() == summary.process().pid() &&
         full.process().rank() == summary.process().rank() &&
         (summary.has_ending() ? full.ending().unix_ms() == summary.ending().unix_ms()
                               : !full.has_ending() || full.ending().ago_s() < 1);
}

v1::Record FullRecordOf(const v1::Record& summary, const absl::StatusOr<v1::RecordList>& list) {
  v1::Record record = summary;
  record.set_error(list.ok() ? "its host no longer has its record"
                             : "its host did not answer a second time");
  for (int i = 0; list.ok() && i < list->records_size(); ++i) {
    if (!IsRecordOf(summary, list->records(i))) continue;
    record = list->records(i);
    record.mutable_process()->set_host(summary.process().host());
    *record.mutable_summary() = summary.summary();
    record.mutable_summary()->set_is_read_in_full(true);
    break;
  }
  return record;
}

}  // namespace

WhyRecords::WhyRecords(Fleet& fleet, v1::Selector selector, double last_s, bool keeps_all)
    : fleet_(&fleet), keeps_all_(keeps_all), replies_(fleet.size()) {
  fleet.Narrow(selector);
  *request_.mutable_selector() = std::move(selector);
  request_.set_ended_within_s(last_s);
  request_.set_collectives(true);
  v1::GetRecordsRequest first = request_;
  if (fleet.size() > why::kMaxHostsReadInFull) first.set_summarize_last_s(last_s);
  std::vector<Time> received(fleet.size());
  fleet.ForEach([&](size_t index) -> net::Task {
    replies_[index].reply = co_await fleet.Ask(index, &DaemonConnection::Records, first);
    received[index] = std::chrono::steady_clock::now();
  });
  as_of_ = std::chrono::steady_clock::now();
  for (size_t index = 0; index < fleet.size(); ++index) {
    auto& [host, list] = replies_[index];
    host = fleet.name(index);
    index_of_host_.emplace(host, index);
    if (list.ok()) Align(*list, received[index]);
  }
  errors_ = ErrorsOf(replies_);
  records_ = JoinRecords(replies_);
}

WhyRecords::WhyRecords(v1::RecordList saved) {
  replies_.push_back({"", std::move(saved)});
  records_ = JoinRecords(replies_);
}

std::vector<why::Answer> WhyRecords::Explain(why::Options options) {
  if (fleet_ != nullptr) options.read_in_full = std::bind_front(&WhyRecords::ReadInFull, this);
  std::vector<why::Answer> answers = why::Explain(records_, options);
  for (const v1::Record*& record : records_) {
    if (replacements_.contains(record)) record = &replacements_.at(record);
  }
  return answers;
}

void WhyRecords::Align(v1::RecordList& list, Time received) const {
  const double later_s = std::chrono::duration<double>(as_of_ - received).count();
  for (v1::Record& record : *list.mutable_records()) {
    if (record.has_ending()) {
      record.mutable_ending()->set_ago_s(std::max(record.ending().ago_s() + later_s, 0.0));
    } else if (record.has_summary()) {
      // A full record is left alone, or its rank would seem to have made no step since.
      v1::Process& process = *record.mutable_process();
      record.set_age_us(std::min(record.age_us(), INT64_MAX / 2) + std::llround(later_s * 1e6));
      if (process.has_seconds_since_step())
        process.set_seconds_since_step(process.seconds_since_step() + later_s);
    }
  }
}

void WhyRecords::ReadHosts(const std::string& job, const std::set<std::string>& hosts) {
  // The parts of one job often share their hosts.
  if (std::exchange(job_of_full_, job) != job) full_.clear();
  std::erase_if(full_, [&](const auto& each) { return !hosts.contains(each.first); });
  std::vector<size_t> unread;
  for (const std::string& host : hosts) {
    if (!full_.contains(host) && index_of_host_.contains(host))
      unread.push_back(index_of_host_.at(host));
  }
  v1::GetRecordsRequest request = request_;
  request.mutable_selector()->set_job(job);
  const std::function<net::Task(size_t)> read = [&](size_t i) -> net::Task {
    const std::string& host = fleet_->name(unread[i]);
    auto list = co_await fleet_->Ask(unread[i], &DaemonConnection::Records, request);
    if (list.ok()) {
      Align(*list, std::chrono::steady_clock::now());
    } else if (std::ranges::count(errors_, host, &HostError::host) == 0) {
      errors_.push_back({host, list.status()});
    }
    full_[host] = std::move(list);
  };
  net::RunAndWait([&] { return net::ForEach(unread.size(), fleet_->width(), read); });
}

void WhyRecords::ReadInFull(std::vector<const v1::Record*>& run) {
  if (!keeps_all_) replacements_.clear();
  const std::set<std::string> hosts = why::ChooseHosts(run);
  if (hosts.empty()) return;
  ReadHosts(run[0]->process().job(), hosts);
  for (const v1::Record*& record : run) {
    const auto list = full_.find(record->process().host());
    if (list != full_.end() && record->has_summary() && !record->has_error())
      record = &(replacements_[record] = FullRecordOf(*record, list->second));
  }
}

}  // namespace npud
