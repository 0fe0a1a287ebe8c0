#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <zlib.h>

#include <cstring>
#include <unordered_map>

#include "analysis/analyses/clocks.h"
#include "analysis/analyses/lanes.h"
#include "analysis/analyses/steps.h"
#include "analysis/analyze.h"
#include "analysis/readers/event_stream.h"
#include "analysis/readers/input.h"
#include "analysis/readers/sources.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

// Room before the first span, for the events that the model does not keep.
constexpr Ns kLeadIn = 1'000'000'000;
constexpr int64_t kThreadBits = 0xFFFF'FFFF;  // Of a database's globalTid. The rest is the pid.

std::string Quoted(std::string_view text) { return Json(ValidUtf8(text)).dump(); }
std::string MicrosecondsText(Ns time) {
  return absl::StrFormat("%d.%03d", time / 1000, time % 1000);
}

class MergedFile {
 public:
  explicit MergedFile(const std::string& path) : draft_(path) {
    file_.reset(gzopen(draft_.name().c_str(), path.ends_with(".gz") ? "wb1" : "wbT"),
                [](gzFile file) { gzclose(file); });
    if (!file_) draft_.Fail(std::strerror(errno));
    Write(absl::StrCat("{\"", kMergedStem, R"(":1,"displayTimeUnit":"ms","traceEvents":[)"));
  }

  void Add(const std::string& event) { Write(absl::StrCat(events_++ > 0 ? ",\n" : "\n", event)); }
  // Ids that are new in the whole file, since each rank numbers its own.
  int64_t NewId() { return ++last_id_; }

  void Finish(Report& report) {
    Write("\n]}\n");
    if (gzflush(file_.get(), Z_FINISH) != Z_OK) draft_.Fail(std::strerror(errno));
    file_.reset();
    draft_.Publish(report);
    report.json["events"] = events_;
  }

 private:
  void Write(const std::string& text) {
    if (gzwrite(file_.get(), text.data(), text.size()) <= 0) draft_.Fail(std::strerror(errno));
  }

  DraftFile draft_;
  std::shared_ptr<gzFile_s> file_;
  int64_t events_ = 0;
  int64_t last_id_ = 0;
};

class RankWriter {
 public:
  RankWriter(MergedFile& file, int64_t rank, Ns shift) : file_(file), rank_(rank), shift_(shift) {}

  // Returns the count of damaged events.
  int64_t CopyTimelines(const std::vector<std::string>& timelines) {
    int64_t damaged = 0;
    for (const std::string& timeline : timelines)
      ReadEvents(
          timeline, [&](JsonObject& event) { NoteSpan(event); }, &damaged);
    lanes_.Assign();
    damaged = 0;
    for (const std::string& timeline : timelines)
      ReadEvents(
          timeline, [&](JsonObject& event) { CopyEvent(event); }, &damaged);
    return damaged;
  }

  // For a database or a table, which have no events to copy.
  void WriteSpans(const Profile& profile) {
    const auto track_of = [&](const Span& span) {
      return span.track < profile.track_ids.size() ? profile.track_ids[span.track] : 0;
    };
    const auto write = [&](const std::string& name, Ns start, Ns end, const char* process,
                           const std::string& thread) {
      file_.Add(absl::StrCat(R"({"ph":"X","name":)", Quoted(name),
                             ",\"ts\":", MicrosecondsText(std::max<Ns>(start + shift_, 0)),
                             ",\"dur\":", MicrosecondsText(end - start), ",",
                             Place(process, thread), "}"));
    };
    for (const StepRange& step : profile.steps)
      write(absl::StrCat("ProfilerStep#", step.step), step.start, step.end, "Host", "Steps");
    for (const Span& span : profile.on_host) {
      write(profile.NameOf(span), span.start, span.end, "Host",
            absl::StrCat(span.kind == Kind::kRuntime ? "CANN " : "Thread ",
                         track_of(span) & kThreadBits));
    }
    for (const Span& span : profile.on_device) {
      const char* kind = span.kind == Kind::kCollective ? "Communication "
                         : span.kind == Kind::kLinkTask ? "Plane "
                                                        : "Stream ";
      write(profile.NameOf(span), span.start, span.end, "Device",
            absl::StrCat(kind, track_of(span)));
    }
  }

  void NameProcesses() {
    for (const auto& [pid, id] : processes_) {
      const auto& [name, label] = process_names_[pid];
      const std::string title =
          Trim(absl::StrCat("rank ", rank_, ": ", name.empty() ? pid : name, " ", label));
      file_.Add(absl::StrCat(R"({"ph":"M","name":"process_name","pid":)", id, R"(,"args":{"name":)",
                             Quoted(title), "}}"));
      file_.Add(absl::StrCat(R"({"ph":"M","name":"process_sort_index","pid":)", id,
                             R"(,"args":{"sort_index":)", id, "}}"));
    }
  }

 private:
  using Ids = std::unordered_map<std::string, int64_t>;

  void NoteSpan(JsonObject& event) {
    std::string pid, tid;
    std::optional<Ns> time, duration;
    for (auto member : event) {
      const std::string_view key = member.unescaped_key();
      if (key == "pid" || key == "tid") (key == "pid" ? pid : tid) = Trim(TextOf(member.value()));
      if (key == "ts" || key == "dur")
        (key == "ts" ? time : duration) = ParseMicroseconds(TextOf(member.value()));
    }
    if (time && duration) lanes_.Add(pid + '\n' + tid, *time, EndOf(*time, *duration));
  }

  // Copies every member but those that have to differ between ranks.
  void CopyEvent(JsonObject& event) {
    std::string text = "{";
    std::string pid, tid, name, phase, label;
    std::optional<Ns> time, duration;
    for (auto member : event) {
      const std::string key(std::string_view(member.unescaped_key()));
      if (key == "pid" || key == "tid") {
        (key == "pid" ? pid : tid) = Trim(TextOf(member.value()));
      } else if (key == "ts") {
        time = ParseMicroseconds(TextOf(member.value()));
        if (time)
          absl::StrAppend(&text, "\"ts\":", MicrosecondsText(std::max<Ns>(*time + shift_, 0)), ",");
      } else if (key == "dur") {
        duration = ParseMicroseconds(TextOf(member.value()));
        // Perfetto shows -1 as a span that did not end.
        absl::StrAppend(&text, "\"dur\":", duration >= 0 ? MicrosecondsText(*duration) : "-1", ",");
      } else if (key == "id" || key == "bind_id") {
        absl::StrAppend(&text, Quoted(key), ":", IdOf(flows_, Trim(TextOf(member.value()))), ",");
      } else {
        const std::string value = Trim(std::string_view(simdjson::to_json_string(member.value())));
        if (value.find('\\') != std::string::npos && ParseShallowJson(value).is_null())
          throw simdjson::simdjson_error(simdjson::STRING_ERROR);
        if (key == "name") name = value;
        if (key == "ph") phase = value;
        if (key == "args") label = value;
        absl::StrAppend(&text, Quoted(key), ":", value, ",");
      }
    }
    if (phase == R"("M")" && name.starts_with("\"process_")) {
      const Json arguments = ParseShallowJson(label);
      if (name == R"("process_name")") process_names_[pid].first = TextIn(arguments, "name");
      if (name == R"("process_labels")") process_names_[pid].second = TextIn(arguments, "labels");
      return;
    }
    // Such as a kernel with the time 0, which would stretch the timeline.
    if (time && *time + shift_ < 0 && phase != R"("M")") return;
    if (time && duration) {
      if (const size_t lane = lanes_.Of(pid + '\n' + tid, *time, EndOf(*time, *duration)))
        absl::StrAppend(&tid, ", overlap ", lane);
    }
    file_.Add(absl::StrCat(text, Place(pid, tid), "}"));
  }

  int64_t IdOf(Ids& ids, const std::string& key) {
    int64_t& id = ids[key];
    return id != 0 ? id : id = file_.NewId();
  }

  std::string Place(const std::string& pid, const std::string& tid) {
    const std::string process = absl::StrCat("\"pid\":", IdOf(processes_, pid));
    const bool is_new = !threads_.contains(pid + '\n' + tid);
    std::string place = absl::StrCat(process, ",\"tid\":", IdOf(threads_, pid + '\n' + tid));
    if (is_new)
      file_.Add(absl::StrCat(R"({"ph":"M","name":"thread_name",)", place, R"(,"args":{"name":)",
                             Quoted(tid.empty() ? "events" : tid), "}}"));
    return place;
  }

  MergedFile& file_;
  const int64_t rank_;
  const Ns shift_;
  Ids processes_, threads_, flows_;
  Lanes lanes_;
  std::map<std::string, std::pair<std::string, std::string>> process_names_;
};

struct MergedRank {
  int64_t rank = 0;
  const Source* source = nullptr;
  Ns epoch = 0;
  Ns first = INT64_MAX;
  std::optional<RankClock> clock;
  bool has_clock_jump = false;
};

}  // namespace

Report Merge(const Query& query, const std::string& output) {
  std::vector<std::string> notes;
  const std::vector<Source> sources = FindSources(query, notes);
  std::vector<MergedRank> ranks(sources.size());
  ForEachProfile(sources, Depth::kSummary, [&](size_t index, Profile& profile) {
    MergedRank& rank = ranks[index] = {profile.rank, &sources[index],    profile.epoch,
                                       INT64_MAX,    RankClock(profile), profile.has_clock_jump};
    for (const auto* spans : {&profile.on_host, &profile.on_device}) {
      if (!spans->empty()) rank.first = std::min(rank.first, profile.epoch + spans->front().start);
    }
    if (!profile.steps.empty())
      rank.first = std::min(rank.first, profile.epoch + profile.steps[0].start);
  });
  std::ranges::stable_sort(ranks, {}, &MergedRank::rank);
  std::vector<RankClock*> clocks;
  for (MergedRank& rank : ranks) clocks.push_back(&*rank.clock);
  AlignClocks(clocks, query.paths.at(0));
  std::optional<Ns> origin;
  for (const MergedRank& rank : ranks) {
    if (rank.first != INT64_MAX)
      origin = std::min(origin.value_or(INT64_MAX), rank.first - rank.clock->offset - kLeadIn);
  }

  Report report{
      .title = "Merged timeline",
      .notes = notes,
      .json = {{"path", output}, {"origin_unix_ns", origin.value_or(0)}, {"ranks", Json::array()}}};
  Table table{
      "Clocks", {"Rank", "Ahead of the first rank by (ms)", "Source of the offset"}, {}, 16};
  std::vector<int64_t> numbers, unaligned;
  MergedFile file(output);
  for (const MergedRank& rank : ranks) {
    const RankClock& clock = *rank.clock;
    RankWriter writer(file, rank.rank, rank.epoch - clock.offset - origin.value_or(0));
    if (const int64_t damaged = writer.CopyTimelines(rank.source->timelines); damaged > 0)
      report.notes.push_back(
          absl::StrCat("rank ", rank.rank, ": skipped ", Counted(damaged, "damaged event")));
    if (rank.source->timelines.empty()) writer.WriteSpans(Load(*rank.source, Depth::kEverything));
    writer.NameProcesses();
    table.rows.push_back({rank.rank, static_cast<double>(clock.offset) / 1e6, clock.basis});
    report.json["ranks"].push_back(
        {{"rank", rank.rank}, {"clock_offset_ns", clock.offset}, {"aligned_by", clock.basis}});
    if (clock.basis == "none") unaligned.push_back(rank.rank);
    numbers.push_back(rank.rank);
  }
  file.Finish(report);
  WarnOfClockJumps(ranks, report);
  NoteRepeatedRanks(ranks, report);
  report.headlines.push_back(absl::StrCat("The timeline has ", RanksText(numbers),
                                          "; open it at https://ui.perfetto.dev."));
  report.tables.push_back(std::move(table));
  if (!unaligned.empty()) {
    report.notes.push_back(RanksText(unaligned) +
                           ": the clock was not aligned, because there is no manifest from 'npuctl "
                           "fetch' and no collective shared with the first rank");
  }
  return report;
}

}  // namespace npud::analysis
