#include "daemon/metrics/metrics_server.h"

#include <absl/strings/str_cat.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include "common/base/text.h"
#include "common/net/tcp.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kScrapeTimeout{10};
constexpr size_t kMaxRequestLineBytes = 2048;

std::string HttpReply(const char* status, const std::string& body, bool with_body) {
  return absl::StrCat("HTTP/1.1 ", status,
                      "\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8"
                      "\r\nAllow: GET, HEAD\r\nConnection: close\r\nContent-Length: ",
                      body.size(), "\r\n\r\n", with_body ? body : "");
}

}  // namespace

std::string AnswerScrape(const std::string& line, const std::function<std::string()>& render) {
  const std::vector<std::string> words = SplitList(line, ' ');
  if (words.size() != 3) {
    return HttpReply("400 Bad Request", "This port serves HTTP; request /metrics\n", true);
  }
  if (words[0] != "GET" && words[0] != "HEAD")
    return HttpReply("405 Method Not Allowed", "Use GET\n", true);
  if (words[1].substr(0, words[1].find('?')) != "/metrics") {
    return HttpReply("404 Not Found", "The metrics are at /metrics\n", words[0] == "GET");
  }
  return HttpReply("200 OK", render(), words[0] == "GET");
}

MetricsServer::MetricsServer(EventLoop& loop, UniqueFd socket, std::function<std::string()> render)
    : render_(std::move(render)),
      listener_(loop, std::move(socket), [this](UniqueFd fd) { Accept(std::move(fd)); }) {}

void MetricsServer::Stop() {
  std::list<Scrape> ending;
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  for (const Scrape& scrape : scrapes_) shutdown(scrape.stream.fd(), SHUT_RDWR);
  ending.swap(scrapes_);  // They are waited for once the lock is free.
}

void MetricsServer::Accept(UniqueFd socket) {
  const std::lock_guard lock(mutex_);
  scrapes_.remove_if([](const Scrape& scrape) {
    return scrape.answered.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  if (scrapes_.size() >= kMaxScrapes) shutdown(scrapes_.front().stream.fd(), SHUT_RDWR);
  if (stopped_ || scrapes_.size() >= 2 * kMaxScrapes) return;
  net::Stream& stream = scrapes_.emplace_back(Scrape{net::Stream(std::move(socket))}).stream;
  try {
    scrapes_.back().answered = std::async(std::launch::async, [this, &stream] { Answer(stream); });
  } catch (const std::system_error& error) {
    spdlog::error("cannot start a thread for a scrape: {}", error.what());
    scrapes_.pop_back();
  }
}

void MetricsServer::Answer(net::Stream& stream) const {
  const net::Deadline deadline = std::chrono::steady_clock::now() + kScrapeTimeout;
  std::string line;
  while (!line.ends_with('\n') && line.size() < kMaxRequestLineBytes) {
    const auto byte = stream.Read(1, deadline);
    if (!byte.ok()) break;
    line += *byte;
  }
  spdlog::info("request from {}: {}", net::PeerAddress(stream.fd()), Printable(Trim(line)));
  stream.Write(AnswerScrape(line, render_), deadline).IgnoreError();
  stream.Finish(deadline);
  shutdown(stream.fd(), SHUT_RDWR);
}

}  // namespace npud
