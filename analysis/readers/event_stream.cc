#include "analysis/readers/event_stream.h"

#include <algorithm>
#include <cstring>

#include "analysis/readers/input.h"
#include "common/base/text.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxEventBytes = 64 << 20;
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
  EventSplitter(const std::string& path, const std::function<void(JsonObject&)>& on_event)
      : input_(path), on_event_(on_event) {}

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
      const size_t size = TakeValue().size();
      buffer_.reserve(buffer_.size() + simdjson::SIMDJSON_PADDING);
      Deliver({buffer_.data() + at_ - size, size});
      if (NextToken() == ',') ++at_;
    }
    ++at_;
  }

  void Deliver(std::string_view text) {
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
    } catch (const simdjson::simdjson_error&) {
      input_.Fail("the event that ends at byte " + std::to_string(dropped_ + at_) + " is damaged");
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

  std::string_view TakeValue() {
    size_t size = 0;
    while ((size = SizeOfValue()) == std::string::npos) {
      if (buffer_.size() - at_ > kMaxEventBytes)
        input_.Fail("it has a value over the limit of 64 MB; is it a trace?");
      if (!Refill()) {
        at_ = buffer_.size();
        FailHere();
      }
    }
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
  simdjson::ondemand::parser parser_;
  std::string buffer_;
  size_t at_ = 0;
  size_t dropped_ = 0;
};

}  // namespace

Json ReadEvents(const std::string& path, const std::function<void(JsonObject&)>& on_event) {
  return EventSplitter(path, on_event).Run();
}

}  // namespace npud::analysis
