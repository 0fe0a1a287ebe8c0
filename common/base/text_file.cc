#include "common/base/text_file.h"

#include <fcntl.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/stringbuffer.h>

#include <cstring>

#include "common/base/text.h"
#include "common/base/unique_fd.h"

namespace npud {

Expected<std::string> DecodeText(std::string_view bytes) {
  using Transcoder = rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>;
  std::string text(bytes);
  text.resize(std::max<size_t>(text.size(), 4));  // The library tells the encoding by four bytes.
  rapidjson::MemoryStream source(text.data(), text.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(source);
  if (input.GetType() == rapidjson::kUTF8) {
    text = bytes.substr(input.HasBOM() ? 3 : 0);
  } else {
    rapidjson::StringBuffer output;
    bool is_whole = text.size() % 2 == 0;
    while (is_whole && input.Peek() != 0) is_whole = Transcoder::Transcode(input, output);
    if (!is_whole || source.Tell() < text.size()) {
      return Problem{"it is damaged UTF-16, or is not text; save it as UTF-8"};
    }
    text = output.GetString();
  }
  return ReplaceAll(ReplaceAll(text, "\r\n", "\n"), "\r", "\n");
}

Expected<std::string> ReadUncheckedText(const std::string& path, size_t max_bytes) {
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
                   " KB; check that it is the correct file"};
  }
  Expected<std::string> text = DecodeText(bytes);
  return text.ok() ? text : Problem{path + ": " + text.error()};
}

Expected<std::string> ReadTextFile(const std::string& path, size_t max_bytes) {
  Expected<std::string> text = ReadUncheckedText(path, max_bytes);
  if (!text.ok()) return text;
  for (const auto& [number, line] : MeaningfulLines(*text)) {
    if (const std::string used = line.substr(0, line.find('#')); ValidUtf8(used) != used) {
      return Problem{path + ", line " + std::to_string(number) +
                     ": it is neither UTF-8 nor UTF-16; save the file as UTF-8"};
    }
  }
  return text;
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
