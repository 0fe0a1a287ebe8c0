// Threads of the shim's own. Work that touches a file system runs on one, because it may hang.
#pragma once

#include <csignal>
#include <future>
#include <thread>

namespace npud::shim {

// Signals that are meant for the job must never be delivered to the new thread.
// Throws std::system_error if the process is at its limit of threads.
std::thread StartWithoutSignals(auto work) {
  struct SignalsBlocked {
    SignalsBlocked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &previous);
    }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }
    sigset_t previous{};
  } blocked;
  return std::thread(std::move(work));
}

// Runs `work` on a thread that no one joins, so it must own what it uses.
// The future is not valid if no thread could start.
auto InBackground(auto work) -> std::future<decltype(work())> {
  std::packaged_task<decltype(work())()> task(std::move(work));
  auto result = task.get_future();
  try {
    StartWithoutSignals(std::move(task)).detach();
  } catch (const std::system_error&) {
    return {};
  }
  return result;
}

template <typename T>
bool IsReady(const std::future<T>& result, std::chrono::milliseconds patience = {}) {
  return result.valid() && result.wait_for(patience) == std::future_status::ready;
}

}  // namespace npud::shim
