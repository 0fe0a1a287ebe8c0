#include "analysis/readers/event_stream.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstring>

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

// Finds where each event ends, which simdjson cannot do without the whole file in memory.
class EventSplitter {
 public:
  EventSplitter(const std::string& path, const std::function<void(JsonObject&)>& on_event,
                int64_t* damaged)
      : input_(path), on_event_(on_event), damaged_(damaged) {}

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
      input_.Fail("it has a value over the limit of 64 MB; is it a trace?");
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

  bool Refill() {
    buffer_.erase(0, at_);
    dropped_ += std::exchange(at_, 0);
    return input_.ReadMore(buffer_);
  }

  [[noreturn]] void FailHere() const {
    const std::string place = " at byte " + std::to_string(dropped_ + at_);
    input_.Fail(at_ >= buffer_.size() ? "it is cut short" + place + "; copy or capture it again"
                                      : "it is not a trace, or is damaged" + place);
  }

  Input input_;
  const std::function<void(JsonObject&)>& on_event_;
  int64_t* const damaged_;
  int64_t endless_count_ = 0;
  simdjson::ondemand::parser parser_;
  std::string buffer_;
  size_t at_ = 0;
  size_t dropped_ = 0;
};

}  // namespace

Json ReadEvents(const std::string& path, const std::function<void(JsonObject&)>& on_event,
                int64_t* damaged) {
  return EventSplitter(path, on_event, damaged).Run();
}

}  // namespace npud::analysis
