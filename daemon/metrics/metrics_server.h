#pragma once

#include <functional>
#include <future>
#include <list>

#include "common/net/stream.h"
#include "daemon/system/listener.h"

namespace npud {

// The whole HTTP reply to a request whose first line is `line`.
std::string AnswerScrape(const std::string& line, const std::function<std::string()>& render);

// Answers GET /metrics. Each connection has a thread, so a slow client delays no one.
class MetricsServer {
 public:
  // With more, the oldest is closed.
  static constexpr size_t kMaxScrapes = 16;

  // `render` runs on those threads.
  MetricsServer(EventLoop& loop, UniqueFd socket, std::function<std::string()> render);

  // Ends every connection and takes no more. Not for the loop's thread, which `render` may need.
  void Stop();

 private:
  struct Scrape {
    net::Stream stream;
    std::future<void> answered;
  };

  void Accept(UniqueFd socket);
  void Answer(net::Stream& stream) const;

  const std::function<std::string()> render_;
  std::mutex mutex_;
  bool stopped_ = false;
  std::list<Scrape> scrapes_;  // Oldest first.
  Listener listener_;
};

}  // namespace npud
