#include <algorithm>
#include <charconv>
#include <cstring>

#include "analysis/readers/event_stream.h"
#include "analysis/readers/input.h"
#include "analysis/readers/readers.h"
#include "common/api/wording.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

using Text = std::string_view;

// Shorter ones explain no free time, and a trace has millions of them.
constexpr Ns kLeastKeptCall = 20'000;
constexpr Ns kLeastKeptFunction = 200'000;
constexpr int64_t kLeastNotedUnread = 10;

struct Event {
  Text phase, category, name, pid, tid, id, time, duration;
  // Its arguments.
  Text label, shape, task_type, transport, link, bytes, device, allocated, reserved, mhz,
      correlation;
};

using EventField = std::pair<Text, Text Event::*>;
constexpr EventField kEventFields[] = {{"ph", &Event::phase},     {"cat", &Event::category},
                                       {"name", &Event::name},    {"pid", &Event::pid},
                                       {"tid", &Event::tid},      {"ts", &Event::time},
                                       {"dur", &Event::duration}, {"id", &Event::id}};
constexpr EventField kArgumentFields[] = {{"name", &Event::label},
                                          {"Input Dims", &Event::shape},
                                          {"correlation", &Event::correlation},
                                          {"Task Type", &Event::task_type},
                                          {"transport type", &Event::transport},
                                          {"link type", &Event::link},
                                          {"size(Byte)", &Event::bytes},
                                          {"Bytes", &Event::bytes},
                                          {"Device Id", &Event::device},
                                          {"Total Allocated", &Event::allocated},
                                          {"Total Reserved", &Event::reserved},
                                          {"MHz", &Event::mhz}};

inline Text KeyOf(simdjson::simdjson_result<simdjson::ondemand::field>& member) {
  const char* const begin = member.key().raw().value();
  const char* end = begin;
  while (*end != '"' && *end != '\\') ++end;
  return *end == '"' ? Text(begin, end) : Text(member.unescaped_key());
}

// The table is a template argument so that each comparison is compiled for its key.
template <const auto& kFields, size_t kAt = 0>
Text Event::*FieldNamed(Text key) {
  if constexpr (kAt == std::size(kFields)) {
    return nullptr;
  } else {
    constexpr Text kKey = kFields[kAt].first;
    const bool matches =
        key.size() == kKey.size() && std::memcmp(key.data(), kKey.data(), kKey.size()) == 0;
    return matches ? kFields[kAt].second : FieldNamed<kFields, kAt + 1>(key);
  }
}

// Inlined whole, simdjson's iterators stay in registers.
template <const auto& kFields>
[[gnu::flatten]] void ReadFields(JsonObject object, Event& event) {
  for (auto member : object) {
    const Text key = KeyOf(member);
    if (const auto field = FieldNamed<kFields>(key); field != nullptr) {
      event.*field = TextOf(member.value());
    } else if constexpr (std::size(kFields) == std::size(kEventFields)) {
      JsonObject arguments;
      if (key == "args" && member.value().get(arguments) == simdjson::SUCCESS)
        ReadFields<kArgumentFields>(arguments, event);
    }
  }
}

int64_t WholeNumber(Text text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// Most ids are rising numbers, which are quicker to sort than their hashes.
size_t FlowId(Text text) {
  size_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? number
                                                                  : std::hash<Text>()(text);
}

bool IsOneOf(Text text, std::initializer_list<Text> lower) {
  return std::ranges::any_of(lower, [&](Text each) {
    return each.size() == text.size() && (each == text || ContainsAny(text, {each}));
  });
}

// It is quick if the answer is soon after `hint`, as for events that come in order.
auto LowerBoundNear(auto& sorted, auto hint, const auto& value) {
  const auto near = hint + std::min<ptrdiff_t>(sorted.end() - hint, 8);
  return near != sorted.end() && *hint < value && value <= *near
             ? std::lower_bound(hint, near, value)
             : std::ranges::lower_bound(sorted, value);
}

class TimelineReader {
 public:
  TimelineReader(Depth depth, Profile& profile)
      : wants_all_(depth == Depth::kEverything),
        profile_(profile),
        has_kernels_(!profile.on_device.empty()) {}

  void OnEvent(const Event& event) {
    if (event.phase.empty()) return;
    ++event_count_;
    if (event.phase == "M") return OnMetadata(event);
    const auto time = ParseMicroseconds(event.time);
    if (event.phase == "X") {
      const auto duration = ParseMicroseconds(event.duration);
      if (time && duration >= 0) return OnSpan(event, *time, EndOf(*time, *duration));
      ++untimed_count_;
      return;
    }
    if (!time) return;
    if (event.phase == "s" || event.phase == "f") return OnFlow(event, *time);
    if (event.name == "[memory]") return OnMemory(event, *time);
    if (const auto mhz = ParseMicroseconds(event.mhz))
      profile_.core_mhz.emplace_back(*time, static_cast<double>(*mhz) / 1000);
  }

  size_t event_count() const { return event_count_; }

  void Finish() {
    NameGroups();
    for (; !unplaced_.empty(); unplaced_.pop_front()) Place(unplaced_.front());
    JoinCalls();
    JoinFlows();
    if (untimed_count_ > 0) {
      profile_.notes.push_back("skipped " + Counted(untimed_count_, "event") +
                               " with a missing or negative time");
    }
    if (has_launches_ && profile_.platform != Platform::kNpu &&
        std::ranges::count(profile_.on_device, Kind::kKernel, &Span::kind) == 0) {
      profile_.platform = Platform::kGpu;
      profile_.lacks_kernels = true;
    }
    if (profile_.platform == Platform::kCpu && unread_count_ >= kLeastNotedUnread) {
      profile_.notes.push_back(
          "skipped " + Counted(unread_count_, "event") +
          " of kinds that npuctl does not read, such as " + Printable(unread_category_) +
          "; if those events come from a device, this report shows only the times of the host");
    }
  }

 private:
  struct Track {
    Name pid = 0;
    int64_t order = 0;
    std::string name;
    Name group = 0;
  };
  struct FlowEnd {
    size_t id;
    Ns time;
    uint16_t track;
    auto operator<=>(const FlowEnd&) const = default;
  };

  uint16_t TrackOf(const Event& event) {
    if (!tracks_.empty() && event.pid == last_pid_ && event.tid == last_tid_) return last_track_;
    last_pid_ = event.pid;
    last_tid_ = event.tid;
    const Name pid = ids_.Intern(event.pid);
    const auto [entry, is_new] = track_ids_.try_emplace(
        {pid, ids_.Intern(event.tid)}, std::min<size_t>(tracks_.size(), UINT16_MAX));
    if (is_new && tracks_.size() <= UINT16_MAX) tracks_.push_back({pid, WholeNumber(event.tid)});
    return last_track_ = entry->second;
  }

  void OnMetadata(const Event& event) {
    if (event.name == "process_name") process_names_[ids_.Intern(event.pid)] = event.label;
    if (event.name == "thread_name") {
      const uint16_t track = TrackOf(event);
      tracks_[track].name = event.label;
    }
  }

  // Nothing for a category that no analysis uses.
  std::optional<Kind> KindOf(const Event& event) const {
    const Text category = event.category;
    if (IsOneOf(category, {"cpu_op", "operator"})) return Kind::kOperator;
    if (IsOneOf(category, {"kernel"})) return Kind::kKernel;
    if (category == "gpu_memcpy") return Kind::kCopy;
    if (category == "user_annotation") return Kind::kAnnotation;
    if (IsOneOf(category, {"cuda_runtime", "cuda_driver", "runtime"})) return Kind::kRuntime;
    if (IsOneOf(category, {"gc"}) || event.name == "Python GC" ||
        event.name == "<built-in function collect>")
      return Kind::kGarbageCollection;
    if (!wants_all_) return std::nullopt;
    if (category == "python_function" && event.name.starts_with("nn.Module")) return Kind::kModule;
    if (category == "python_function" && event.name.ends_with("__next__") &&
        ContainsAny(event.name, {"dataloader"}))
      return Kind::kAnnotation;
    if (category == "python_function" && event.name.ends_with("clip_grad_norm_"))
      return Kind::kAnnotation;
    return std::nullopt;
  }

  void OnSpan(const Event& event, Ns start, Ns end) {
    const auto kind = KindOf(event);
    StringPool& names = profile_.names;
    if (!kind && !event.category.empty()) {
      if (event.category != "python_function") return CountUnread(event.category);
      if (end - start < kLeastKeptFunction) return;
      return profile_.functions.push_back(
          {.start = start, .end = end, .name = names.Intern(event.name), .track = TrackOf(event)});
    }
    if (kind == Kind::kRuntime) {
      if (!event.correlation.empty()) calls_.emplace_back(WholeNumber(event.correlation), start);
      has_launches_ = has_launches_ || ContainsAny(event.name, {"launchkernel", "graphlaunch"});
      if (!wants_all_ && end - start < kLeastKeptCall) return;
    }
    Span span{
        .start = start, .end = end, .name = names.Intern(event.name), .track = TrackOf(event)};
    if (!kind) {
      // Ascend's own tracks are known by their process's name, which may come later in the file.
      const Detail detail{.type = names.Intern(event.transport),
                          .unit = names.Intern(event.link.empty() ? event.task_type : event.link),
                          .bytes = wants_all_ ? WholeNumber(event.bytes) : 0};
      span.detail = profile_.Intern(detail);
      return unplaced_.push_back(span);
    }
    span.kind = *kind;
    if (*kind == Kind::kKernel || *kind == Kind::kCopy) {
      profile_.platform = Platform::kGpu;
      span.device = static_cast<uint8_t>(WholeNumber(event.pid));
      span.launched = WholeNumber(event.correlation);  // Until JoinCalls.
      return profile_.on_device.push_back(span);
    }
    if (wants_all_ && !event.shape.empty())
      span.detail = profile_.Intern({.shape = names.Intern(event.shape)});
    AddHostSpan(span, profile_);
  }

  void CountUnread(Text category) {
    if (unread_count_++ == 0 || unread_category_ == "Trace") unread_category_ = category;
  }

  void OnFlow(const Event& event, Ns time) {
    if (event.category == "fwdbwd" && event.phase == "f" && !profile_.backward_track)
      profile_.backward_track = TrackOf(event);
    if (!IsOneOf(event.category, {"ac2g", "async_npu", "async", "async_cpu_to_gpu", "async_gpu"}))
      return;
    // These only repeat the numbers that join a kernel to its call.
    if (!calls_.empty() && event.category == "ac2g") return;
    (event.phase == "s" ? flow_starts_ : flow_ends_)
        .push_back({FlowId(event.id), time, TrackOf(event)});
  }

  void OnMemory(const Event& event, Ns time) {
    const bool is_device = WholeNumber(event.device) >= 0;
    if (is_device && !std::exchange(has_device_memory_, true)) {
      profile_.allocations.clear();
      profile_.peak_allocated_bytes = profile_.peak_reserved_bytes = std::nullopt;
    }
    if (is_device != has_device_memory_) return;
    const auto raise = [](std::optional<int64_t>& peak, Text text) {
      if (WholeNumber(text) > peak.value_or(0)) peak = WholeNumber(text);
    };
    raise(profile_.peak_allocated_bytes, event.allocated);
    raise(profile_.peak_reserved_bytes, event.reserved);
    if (wants_all_ && WholeNumber(event.bytes) > 0)
      profile_.allocations.push_back({time, WholeNumber(event.bytes)});
  }

  // A group's planes follow its own thread.
  void NameGroups() {
    std::vector<Track*> ordered;
    for (Track& track : tracks_) ordered.push_back(&track);
    std::ranges::sort(ordered, {}, [](Track* track) { return std::tie(track->pid, track->order); });
    Name group = 0;
    for (Track* track : ordered) {
      if (ContainsAny(track->name, {"communication"})) group = profile_.names.Intern(track->name);
      track->group = group;
    }
  }

  void Place(Span span) {
    const Track& track = tracks_[span.track];
    const std::string& process = process_names_[track.pid];
    Detail detail = profile_.DetailOf(span);
    if (process == "Ascend Hardware") {
      profile_.platform = Platform::kNpu;
      const std::string& type = profile_.names[detail.unit];
      if (StartsWithAny(type, {"ai_", "mix_", "kernel_", "dsa_", "ffts_plus"})) {
        if (!has_kernels_) AddAscendKernel(span, detail, std::nullopt, profile_);
        return;
      }
      span.kind = Kind::kCopy;
      if (wants_all_ && profile_.NameOf(span) == "MEMCPY_ASYNC") profile_.on_device.push_back(span);
    } else if (process == "HCCL" || process == "Communication") {
      span.kind = ContainsAny(track.name, {"communication"}) ? Kind::kCollective : Kind::kLinkTask;
      detail.group = track.group;
      span.detail = profile_.Intern(detail);
      if (span.kind == Kind::kLinkTask ? wants_all_ : !has_kernels_)
        profile_.on_device.push_back(span);
    } else if (process == "CANN") {
      span.kind = Kind::kRuntime;
      if (wants_all_ || span.end - span.start >= kLeastKeptCall) profile_.on_host.push_back(span);
    } else if (process != "Overlap Analysis" && !ContainsAny(process, {"step trace"})) {
      span.kind = ContainsAny(process, {"python gc"}) ? Kind::kGarbageCollection : Kind::kOperator;
      AddHostSpan(span, profile_);
    }
  }

  void JoinCalls() {
    SortIfNeeded(calls_);
    auto call = calls_.begin();
    for (Span& span : profile_.on_device) {
      const int64_t correlation = std::exchange(span.launched, 0);
      call = LowerBoundNear(calls_, call, std::pair(correlation, INT64_MIN));
      if (correlation != 0 && call != calls_.end() && call->first == correlation)
        span.launched = call->second;
    }
    calls_ = {};
  }

  // A flow ends at the very start of what it launched.
  void JoinFlows() {
    SortIfNeeded(flow_starts_);
    SortIfNeeded(flow_ends_);
    // The end's time and track, and the start's time.
    std::deque<std::tuple<Ns, uint16_t, Ns>> launches;
    for (; !flow_ends_.empty(); flow_ends_.pop_front()) {
      const FlowEnd& end = flow_ends_.front();
      while (!flow_starts_.empty() && flow_starts_.front().id < end.id) flow_starts_.pop_front();
      if (!flow_starts_.empty() && flow_starts_.front().id == end.id)
        launches.emplace_back(end.time, end.track, flow_starts_.front().time);
    }
    if (launches.empty()) return;
    SortIfNeeded(launches);
    // A table's kernels have no track, and their times are rounded otherwise.
    const Ns rounding = has_kernels_ ? 2 : 0;
    auto launch = launches.begin();
    for (Span& span : profile_.on_device) {
      const std::tuple<Ns, uint16_t, Ns> least(span.start - rounding, has_kernels_ ? 0 : span.track,
                                               INT64_MIN);
      launch = LowerBoundNear(launches, launch, least);
      if (launch == launches.end() || span.kind == Kind::kLinkTask) continue;
      const auto [time, track, asked] = *launch;
      if (time <= span.start + rounding && (has_kernels_ || track == span.track))
        span.launched = asked;
    }
  }

  const bool wants_all_;
  Profile& profile_;
  const bool has_kernels_;
  bool has_device_memory_ = false;
  bool has_launches_ = false;
  size_t event_count_ = 0;
  int64_t untimed_count_ = 0;
  int64_t unread_count_ = 0;
  std::string unread_category_;
  std::deque<std::pair<int64_t, Ns>> calls_;  // A runtime call's correlation number and start.
  StringPool ids_;
  std::map<std::pair<Name, Name>, uint16_t> track_ids_;
  std::vector<Track> tracks_;
  // Events of one track mostly come in runs.
  std::string last_pid_, last_tid_;
  uint16_t last_track_ = 0;
  std::map<Name, std::string> process_names_;
  std::deque<Span> unplaced_;
  std::deque<FlowEnd> flow_starts_;
  std::deque<FlowEnd> flow_ends_;
};

}  // namespace

void ReadTimelines(const std::vector<std::string>& slices, Depth depth, Profile& profile) {
  TimelineReader reader(depth, profile);
  Json members;
  int64_t damaged = 0;
  size_t batch_size = 0;
  for (const std::string& path : slices) {
    members = ReadEvents(
        path,
        [&](JsonObject& object) {
          Event event;
          ReadFields<kEventFields>(object, event);
          reader.OnEvent(event);
        },
        &damaged,
        [&](JsonArray array) {
          std::vector<Event> events;
          events.reserve(batch_size);
          for (JsonObject object : array) ReadFields<kEventFields>(object, events.emplace_back());
          batch_size = events.capacity();
          return [&reader, events = std::move(events)] {
            for (const Event& event : events) reader.OnEvent(event);
          };
        });
    if (reader.event_count() == 0) throw Error(path + ": the file has no trace events");
  }
  reader.Finish();
  if (damaged > 0) profile.notes.push_back("skipped " + Counted(damaged, "damaged event"));
  if (const Json& base = Member(members, "baseTimeNanoseconds"); base.is_number_integer()) {
    profile.epoch = std::clamp<Ns>(base, 0, Ns{1} << 62);
  }
  if (members.contains("npushim_clock_jump_s")) profile.has_clock_jump = true;
  if (const Json& step = Member(members, "npushim_unfinished_step");
      step.is_number_integer() && profile.steps.size() > 1) {
    for (StepRange& each : profile.steps) each.step = each.step == step ? kNoStep : each.step;
  }
  if (members.contains("npushim_job")) profile.job = TextIn(members, "npushim_job");
  if (members.contains("host_name")) profile.host = TextIn(members, "host_name");
  const Json& group = Member(members, "distributedInfo");
  if (Member(group, "rank").is_number_integer()) profile.rank = group["rank"];
  if (group.is_object()) profile.metadata["distributedInfo"] = group;
}

}  // namespace npud::analysis
