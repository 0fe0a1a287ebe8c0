#include "common/base/text_file.h"

#include <fcntl.h>

#include <cstring>

#include "common/base/text.h"
#include "common/base/unique_fd.h"

namespace npud {
namespace {

void AppendUtf8(std::string& out, uint32_t code) {
  const int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += static_cast<char>(extra == 0 ? code : (0xFF80 >> extra) | (code >> (6 * extra)));
  for (int i = extra - 1; i >= 0; --i) out += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

std::string FromUtf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> uint32_t {
    return static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string out;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    AppendUtf8(out, code);
  }
  return out;
}

}  // namespace

std::string DecodeText(std::string_view bytes) {
  const std::string_view mark = bytes.substr(0, 2);
  const bool wide = mark == "\xFF\xFE" || mark == "\xFE\xFF";
  const std::string narrow = wide ? FromUtf16(bytes, mark[0] == '\xFE') : std::string(bytes);
  std::string text;
  for (size_t at = narrow.rfind("\uFEFF", 0) == 0 ? 3 : 0; at < narrow.size(); ++at) {
    if (narrow.compare(at, 2, "\u00A0") == 0) {  // As pasted from a web page.
      text += ' ';
      ++at;
    } else if (narrow[at] != '\r') {
      text += narrow[at];
    } else if (narrow[at + 1] != '\n') {
      text += '\n';
    }
  }
  return text;
}

Expected<std::string> ReadTextFile(const std::string& path, size_t max_bytes) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes;
  char chunk[16384];
  ssize_t size = -1;
  while (file && bytes.size() <= max_bytes && (size = read(file.get(), chunk, sizeof chunk)) > 0) {
    bytes.append(chunk, size);
  }
  if (size < 0) {
    return Problem{"cannot read " + path + ": " + strerror_r(errno, chunk, sizeof chunk)};
  }
  if (bytes.size() > max_bytes) {
    return Problem{path + " is over the limit of " + std::to_string(max_bytes >> 10) +
                   " KB; is it the right file?"};
  }
  return DecodeText(bytes);
}

std::vector<Line> MeaningfulLines(std::string_view text) {
  std::vector<Line> lines;
  for (size_t at = 0, number = 1; at < text.size(); ++number) {
    const size_t end = std::min(text.find('\n', at), text.size());
    std::string line = Trim(text.substr(at, end - at));
    if (!line.empty() && line[0] != '#') lines.push_back({number, std::move(line)});
    at = end + 1;
  }
  return lines;
}

}  // namespace npud
