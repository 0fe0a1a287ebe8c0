#include "analysis/readers/event_stream.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <thread>

#include "analysis/readers/input.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxEventBytes = 64 << 20;
constexpr int64_t kMaxDamagedEvents = 1000;
// Each may take a search through kMaxEventBytes.
constexpr int64_t kMaxEndlessEvents = 20;
constexpr char kNotATrace[] =
    "it is not a trace: it is neither an array of events nor an object with traceEvents";

// Eight bytes at a time: a byte of `equal` has its top bit set where the text has a quote.
size_t CountQuotes(std::string_view text) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  constexpr uint64_t kLowBits = kOnes * 0x7f;
  size_t count = 0;
  for (; text.size() >= 8; text.remove_prefix(8)) {
    uint64_t word = 0;
    std::memcpy(&word, text.data(), 8);
    word ^= kOnes * '"';
    const uint64_t equal = ~(((word & kLowBits) + kLowBits) | word | kLowBits);
    count += (equal >> 7) * kOnes >> 56;
  }
  return count + std::count(text.begin(), text.end(), '"');
}

// The size of `text` up to the last place that looks like the end of an event with another after
// it, or 0. The place may also be inside an event, which parsing then shows.
size_t SizeOfWholeEvents(std::string_view text) {
  const auto token_before = [&](size_t at) {
    return at == 0 ? std::string_view::npos : text.find_last_not_of(" \n\r\t", at - 1);
  };
  for (size_t open = text.rfind('{'); open != std::string_view::npos && open > 0;
       open = text.rfind('{', open - 1)) {
    const size_t comma = token_before(open);
    if (comma == std::string_view::npos || text[comma] != ',') continue;
    const size_t close = token_before(comma);
    if (close != std::string_view::npos && text[close] == '}') return close + 1;
  }
  return 0;
}

// Parses one batch of events on another thread, while this one uses the batch before it.
class BatchPipeline {
 public:
  explicit BatchPipeline(const BatchParser& parse) : parse_(parse) { ++count_; }
  BatchPipeline(const BatchPipeline&) = delete;
  ~BatchPipeline() { --count_; }

  // Without one, a second thread only costs time, and so does a batch that outgrows the cache.
  static bool HasSpareCore() {
    static const unsigned kCores = std::thread::hardware_concurrency();
    return 2 * count_ <= kCores;
  }
  static size_t BatchBytes() { return HasSpareCore() ? 1 << 19 : 1 << 16; }

  // Returns false, and uses nothing, unless `events` is a list of whole and valid events.
  // `meanwhile` may change the text that `events` is part of.
  bool Add(std::string_view events, const std::function<void()>& meanwhile) {
    std::string& text = batches_[turn_].first;
    text.reserve(events.size() + 2 + simdjson::SIMDJSON_PADDING);
    text.assign("[").append(events).append("]");
    const auto policy =
        std::launch::deferred | (HasSpareCore() ? std::launch::async : std::launch());
    auto parsed = std::async(policy, [this] { return Parse(); });
    Drain();
    meanwhile();
    use_ = parsed.get();
    turn_ = 1 - turn_;
    return use_ != nullptr;
  }

  void Drain() {
    if (use_) std::exchange(use_, nullptr)();
  }

 private:
  std::function<void()> Parse() try {
    auto& [text, parser] = batches_[turn_];
    simdjson::ondemand::document document = parser.iterate(text, text.capacity());
    std::function<void()> use = parse_(document.get_array());
    if (document.current_location().error() != simdjson::OUT_OF_BOUNDS) return nullptr;
    return use;
  } catch (const simdjson::simdjson_error&) {
    return nullptr;
  }

  static inline std::atomic<unsigned> count_ = 0;
  const BatchParser& parse_;
  std::array<std::pair<std::string, simdjson::ondemand::parser>, 2> batches_;
  size_t turn_ = 0;
  std::function<void()> use_;
};

// Finds where each event ends, which simdjson cannot do without the whole file in memory.
class EventSplitter {
 public:
  EventSplitter(const std::string& path, const std::function<void(JsonObject&)>& on_event,
                int64_t* damaged, const BatchParser& parse_batch)
      : input_(path),
        on_event_(on_event),
        damaged_(damaged),
        batches_(parse_batch),
        batches_from_(parse_batch ? 0 : SIZE_MAX) {}

  Json Run() {
    Json members = Json::object();
    const char first = NextToken();
    if (first != '[' && first != '{') input_.Fail(first == '\0' ? "it is empty" : kNotATrace);
    if (first == '[') {
      ReadArray();
    } else if (!ReadMembers(members)) {
      input_.Fail(kNotATrace);
    }
    if (NextToken() != '\0') FailHere();
    return members;
  }

 private:
  // Returns whether there were events among them.
  bool ReadMembers(Json& members) {
    bool has_events = false;
    for (++at_; NextToken() != '}';) {
      const std::string key(TakeValue());
      if (NextToken() != ':') FailHere();
      ++at_;
      if (NextToken() == '[' && key == "\"traceEvents\"") {
        ReadArray();
        has_events = true;
      } else if (const std::string_view value = TakeValue();
                 key.size() > 2 && value.size() < (1 << 20)) {
        members[key.substr(1, key.size() - 2)] = ParseShallowJson(value);
      }
      if (NextToken() == ',') ++at_;
    }
    ++at_;
    return has_events;
  }

  void ReadArray() {
    for (++at_; NextToken() != ']';) {
      if (NextToken() != '{') FailHere();
      if (TakeBatch()) continue;
      batches_.Drain();
      const size_t size = AwaitValue();
      buffer_.reserve(buffer_.size() + simdjson::SIMDJSON_PADDING);
      if (size != std::string::npos && Deliver({buffer_.data() + at_, size})) {
        at_ += size;
      } else {
        SkipDamagedEvent(size);
        if (buffer_[at_] == '{') continue;
      }
      if (std::strchr(",]{", NextToken()) == nullptr) {
        Refill();
        SkipDamagedEvent(std::string::npos, true);
      }
      if (NextToken() == ',') ++at_;
    }
    ++at_;
    batches_.Drain();
  }

  // If that fails, it is not tried again for the same text.
  bool TakeBatch() {
    if (dropped_ + at_ < batches_from_) return false;
    const size_t most = BatchPipeline::BatchBytes();
    ReadAhead(most / 2);
    const std::string_view text = std::string_view(buffer_).substr(at_, most);
    const size_t size = SizeOfWholeEvents(text);
    const size_t next = text.find(',', size) + 1;
    if (size == 0 || !batches_.Add(text.substr(0, size), [&] { ReadAhead(next + most); })) {
      batches_from_ = dropped_ + at_ + text.size();
      return false;
    }
    at_ += next;
    return true;
  }

  // PyTorch writes names as they are. A quote in one hides the event's end, so what seemed to be
  // one event may be several.
  // It may also seem to end early, and `is_rest` is for what then follows it.
  void SkipDamagedEvent(size_t size, bool is_rest = false) {
    static const re2::RE2 kNextEvent(R"(\}\s*,\s*(\{)\s*"ph")", re2::RE2::Latin1);
    const bool is_endless = size == std::string::npos;
    const bool may_skip = damaged_ != nullptr && ++*damaged_ <= kMaxDamagedEvents &&
                          (!is_endless || ++endless_count_ <= kMaxEndlessEvents);
    const std::string_view text = std::string_view(buffer_).substr(at_, size);
    re2::StringPiece next;
    if (may_skip && re2::RE2::PartialMatch({text.data(), text.size()}, kNextEvent, &next)) {
      at_ = next.data() - buffer_.data();
    } else if (is_endless) {
      is_rest ? FailHere() : FailAtEndlessValue();
    } else if (may_skip) {
      at_ += size;
    } else {
      input_.Fail("the event that ends at byte " + std::to_string(dropped_ + at_ + size) +
                  " is damaged");
    }
  }

  bool Deliver(std::string_view text) {
    try {
      simdjson::padded_string valid;
      simdjson::ondemand::document document;
      auto error = parser_.iterate(text, text.size() + simdjson::SIMDJSON_PADDING).get(document);
      if (error == simdjson::UTF8_ERROR) {  // Kineto copies names as they are.
        valid = ValidUtf8(text);
        error = parser_.iterate(valid).get(document);
      }
      if (error != simdjson::SUCCESS) throw simdjson::simdjson_error(error);
      JsonObject event = document.get_object();
      on_event_(event);
      return true;
    } catch (const simdjson::simdjson_error&) {
      return false;
    }
  }

  // Moves to the next byte that is not a space, and returns it; '\0' at the end.
  char NextToken() {
    while (at_ < buffer_.size() || Refill()) {
      const char byte = buffer_[at_];
      if (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t')
        return byte != '\0' ? byte : '?';
      ++at_;
    }
    return '\0';
  }

  // Reads until the buffer holds the next value, and returns its size. npos if it has no end.
  size_t AwaitValue() {
    size_t size = 0;
    while ((size = SizeOfValue()) == std::string::npos && buffer_.size() - at_ <= kMaxEventBytes &&
           Refill()) {
    }
    return size;
  }

  [[noreturn]] void FailAtEndlessValue() {
    if (buffer_.size() - at_ > kMaxEventBytes)
      input_.Fail("it has a value over the limit of 64 MB; check that the file is a trace");
    at_ = buffer_.size();
    FailHere();
  }

  std::string_view TakeValue() {
    const size_t size = AwaitValue();
    if (size == std::string::npos) FailAtEndlessValue();
    if (size == 0) FailHere();
    at_ += size;
    return {buffer_.data() + at_ - size, size};
  }

  // npos if it does not end within the buffer. Goes from bracket to bracket, and knows whether one
  // is inside a string by the count of quotes before it.
  size_t SizeOfValue() const {
    const char* const begin = buffer_.c_str() + at_;
    const char* const end = buffer_.c_str() + buffer_.size();
    const char first = *begin;
    if (first != '{' && first != '[' && first != '"') {
      const size_t size = std::strcspn(begin, ",]}");
      return begin + size < end ? size : std::string::npos;
    }
    const char* const stops = first == '{' ? "{}\\" : first == '[' ? "[]\\" : "\"\\";
    int depth = 1;
    size_t quotes = 0;
    for (const char* next = begin + 1; next < end; ++next) {
      const size_t skipped = std::strcspn(next, stops);
      quotes += CountQuotes({next, skipped});
      next += skipped;
      if (*next == '\\') {
        if (++next == end) break;
      } else if (*next != '\0' && quotes % 2 == 0) {
        depth += *next == '{' || *next == '[' ? 1 : -1;
        if (depth == 0) return next + 1 - begin;
      }
    }
    return std::string::npos;
  }

  void ReadAhead(size_t size) {
    while (buffer_.size() - at_ < size && Refill()) {
    }
  }

  bool Refill() {
    buffer_.erase(0, at_);
    dropped_ += std::exchange(at_, 0);
    return input_.ReadMore(buffer_);
  }

  [[noreturn]] void FailHere() const {
    const std::string place = " at byte " + std::to_string(dropped_ + at_);
    input_.Fail(at_ >= buffer_.size()
                    ? "the file is truncated" + place + "; copy or capture it again"
                    : "it is not a trace, or is damaged" + place);
  }

  Input input_;
  const std::function<void(JsonObject&)>& on_event_;
  int64_t* const damaged_;
  BatchPipeline batches_;
  size_t batches_from_;  // A place in the file.
  int64_t endless_count_ = 0;
  simdjson::ondemand::parser parser_;
  std::string buffer_;
  size_t at_ = 0;
  size_t dropped_ = 0;
};

}  // namespace

Json ReadEvents(const std::string& path, const std::function<void(JsonObject&)>& on_event,
                int64_t* damaged, const BatchParser& parse_batch) {
  return EventSplitter(path, on_event, damaged, parse_batch).Run();
}

}  // namespace npud::analysis
