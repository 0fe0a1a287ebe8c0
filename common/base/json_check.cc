#include "common/base/json_check.h"

#include <unistd.h>

#include <cerrno>
#include <string_view>

namespace npud {
namespace {

constexpr int kEnd = -1;
constexpr int kMaxDepth = 200;
constexpr size_t kMaxPrefixBytes = 32;

class Checker {
 public:
  Checker(int fd, const std::vector<std::string>& prefixes)
      : fd_(fd), prefixes_(prefixes), counts_(prefixes.size()), buffer_(1 << 16) {}

  JsonCheck Run() {
    const bool valid = Value(0) && PeekToken() == kEnd && !read_failed_;
    return {valid, bytes_before_ + static_cast<int64_t>(at_), counts_};
  }

 private:
  int Peek() {
    if (at_ == size_) {
      ssize_t size = 0;
      do {
        size = read(fd_, buffer_.data(), buffer_.size());
      } while (size < 0 && errno == EINTR);
      read_failed_ |= size < 0;
      if (size <= 0) return kEnd;
      bytes_before_ += static_cast<int64_t>(size_);
      at_ = 0;
      size_ = size;
    }
    return buffer_[at_];
  }

  bool TakeBetween(int least, int most) {
    const int c = Peek();
    const bool taken = c >= least && c <= most;
    if (taken) ++at_;
    return taken;
  }

  bool Take(int c) { return TakeBetween(c, c); }

  int PeekToken() {
    while (Take(' ') || Take('\n') || Take('\t') || Take('\r')) {
    }
    return Peek();
  }

  bool TakeToken(int c) { return PeekToken() == c && Take(c); }

  bool Word(std::string_view word) {
    while (!word.empty() && Take(word[0])) word.remove_prefix(1);
    return word.empty();
  }

  bool Digits() {
    bool any = false;
    while (TakeBetween('0', '9')) any = true;
    return any;
  }

  bool Number() {
    Take('-');
    if (!Take('0') && !Digits()) return false;
    if (Take('.') && !Digits()) return false;
    if (!Take('e') && !Take('E')) return true;
    if (!Take('+')) Take('-');
    return Digits();
  }

  bool Escape() {
    if (Take('u')) {
      int digits = 0;
      while (digits < 4 &&
             (TakeBetween('0', '9') || TakeBetween('a', 'f') || TakeBetween('A', 'F'))) {
        ++digits;
      }
      return digits == 4;
    }
    for (const char c : std::string_view("\"\\/bfnrt")) {
      if (Take(c)) return true;
    }
    return false;
  }

  // The rest of a UTF-8 sequence.
  bool Continuation(int lead) {
    if (lead < 0xC2 || lead > 0xF4) return false;
    const int least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    const int most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return TakeBetween(least, most) && (lead < 0xE0 || TakeBetween(0x80, 0xBF)) &&
           (lead < 0xF0 || TakeBetween(0x80, 0xBF));
  }

  bool String() {
    if (!TakeToken('"')) return false;
    char start[kMaxPrefixBytes];
    size_t length = 0;
    for (int c = 0; c != '"';) {
      c = Peek();
      if (c < ' ') return false;
      ++at_;
      if (length < kMaxPrefixBytes) start[length++] = static_cast<char>(c);
      if ((c == '\\' && !Escape()) || (c >= 0x80 && !Continuation(c))) return false;
    }
    for (size_t i = 0; i < prefixes_.size(); ++i) {
      if (std::string_view(start, length).substr(0, prefixes_[i].size()) == prefixes_[i]) {
        ++counts_[i];
      }
    }
    return true;
  }

  bool Members(char close, int depth) {
    if (depth > kMaxDepth) return false;
    if (TakeToken(close)) return true;
    do {
      if (close == '}' && !(String() && TakeToken(':'))) return false;
      if (!Value(depth)) return false;
    } while (TakeToken(','));
    return TakeToken(close);
  }

  bool Value(int depth) {
    switch (PeekToken()) {
      case '{':
        return Take('{') && Members('}', depth + 1);
      case '[':
        return Take('[') && Members(']', depth + 1);
      case '"':
        return String();
      case 't':
        return Word("true");
      case 'f':
        return Word("false");
      case 'n':
        return Word("null");
      default:
        return Number();
    }
  }

  const int fd_;
  const std::vector<std::string>& prefixes_;
  std::vector<int64_t> counts_;
  std::vector<unsigned char> buffer_;
  size_t at_ = 0;
  size_t size_ = 0;
  int64_t bytes_before_ = 0;
  bool read_failed_ = false;
};

}  // namespace

JsonCheck CheckJson(int fd, const std::vector<std::string>& prefixes) {
  return Checker(fd, prefixes).Run();
}

}  // namespace npud
