#include "daemon/system/log.h"

#include <spdlog/details/log_msg_buffer.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <condition_variable>
#include <list>
#include <thread>

#include "common/base/text.h"

namespace npud {
namespace {

// spdlog's own asynchronous logger allocates its whole queue at the start, and drops in silence.
class QueuedSink : public spdlog::sinks::sink {
 public:
  static constexpr size_t kMaxLines = 16384;

  void log(const spdlog::details::log_msg& raw) override {
    const std::string text = Printable({raw.payload.data(), raw.payload.size()});
    spdlog::details::log_msg line = raw;
    line.payload = text;
    const std::lock_guard lock(mutex_);
    if (lines_.size() < kMaxLines) {
      lines_.emplace_back(line);
    } else {
      ++dropped_;
    }
    changed_.notify_all();
  }

  void flush() override { AwaitWritten(); }

  bool AwaitWritten() {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, std::chrono::seconds(1), [this] { return lines_.empty(); });
  }

  void set_pattern(const std::string& pattern) override { stderr_.set_pattern(pattern); }
  void set_formatter(std::unique_ptr<spdlog::formatter> formatter) override {
    stderr_.set_formatter(std::move(formatter));
  }

  [[noreturn]] void WriteForEver() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return !lines_.empty(); });
      const spdlog::details::log_msg& line = lines_.front();
      lock.unlock();
      stderr_.log(line);
      lock.lock();
      lines_.pop_front();
      if (!lines_.empty()) continue;
      if (dropped_ > 0) {
        const std::string text = std::to_string(std::exchange(dropped_, 0)) +
                                 " lines were dropped, because the log was not being read";
        lines_.emplace_back(spdlog::details::log_msg("npud", spdlog::level::err, text));
      }
      changed_.notify_all();
    }
  }

 private:
  spdlog::sinks::stderr_color_sink_st stderr_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<spdlog::details::log_msg_buffer> lines_;
  size_t dropped_ = 0;
};

const std::shared_ptr<QueuedSink>& TheSink() {
  static const auto sink = std::make_shared<QueuedSink>();
  return sink;
}

}  // namespace

void StartLog(bool verbose) {
  const auto& sink = TheSink();
  spdlog::set_default_logger(std::make_shared<spdlog::logger>("npud", sink));
  // The journal stamps each line itself.
  const bool stamps = std::getenv("JOURNAL_STREAM") == nullptr || isatty(STDERR_FILENO) != 0;
  spdlog::set_pattern(stamps ? "%Y-%m-%d %T.%e %^%l%$ %v" : "%l %v");
  spdlog::set_level(verbose ? spdlog::level::debug : spdlog::level::info);
  std::thread([sink] { sink->WriteForEver(); }).detach();
}

bool FlushLog() { return TheSink()->AwaitWritten(); }

}  // namespace npud
