#include "shim/native/connection.h"

#include <poll.h>

#include <algorithm>
#include <system_error>

#include "ipc/local_socket.h"
#include "shim/base/background.h"

namespace npud::shim {
namespace {

// inotify would avoid this, but takes one of the user's 128 instances, which the job may need.
constexpr std::chrono::milliseconds kReconnectPeriod{500};

int PollTimeoutMs(Time until) {
  if (until == Time::max()) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT32_MAX));
}

}  // namespace

Connection::Connection(StepCounter& steps, std::vector<ipc::RuntimeDir> dirs, ipc::Facts facts)
    : steps_(steps),
      dirs_(std::move(dirs)),
      instance_(std::to_string(getpid()) + "-" +
                std::to_string(Clock::now().time_since_epoch().count())),
      facts_(std::move(facts)) {
  ipc::OwnedPage owned = ipc::CreateStatusPage();
  int pair[2];
  if (!owned.page ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make the shim's descriptors");
  }
  wake_reader_.Reset(UniqueFd(pair[0]));
  wake_writer_.Reset(UniqueFd(pair[1]));
  page_fd_.Reset(std::move(owned.fd));
  page_ = std::move(owned.page);
}

void Connection::Start(std::vector<Feature*> features) {
  const Lock lock(mutex_);
  features_ = std::move(features);
  thread_ = StartWithoutSignals([this] { Run(); });
  steps_.UsePage(page_.get());
}

void Connection::Join() {
  thread_.join();
  steps_.UsePage(nullptr);
}

void Connection::SetFacts(ipc::Facts facts) {
  const Lock lock(mutex_);
  WithdrawFailed(facts);
  if (facts == facts_) return;
  const bool concerns_features = facts.capabilities != facts_.capabilities;
  facts_ = std::move(facts);
  facts_unsent_ = true;
  if (!Flush() || concerns_features) Wake();
}

bool Connection::Send(const ipc::Message& message, int attachment) {
  if (!connected_ || closed_) return false;
  // A message that is too large would be as large on every retry, so it counts as sent.
  const ipc::Transfer transfer = ipc::Send(socket_.get(), message, attachment);
  return transfer == ipc::Transfer::kDone || transfer == ipc::Transfer::kMalformed;
}

bool Connection::Flush() {
  if (facts_unsent_ && !Send(ToMessage(facts_))) return false;
  facts_unsent_ = false;
  return std::ranges::all_of(features_, &Feature::Flush);
}

void Connection::Wake() { send(wake_writer_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

void Connection::Close() {
  Flush();
  closed_ = true;
  shutdown(socket_.get(), SHUT_RDWR);
  Wake();
}

void Connection::AfterForkInChild() {
  for (GuardedFd* fd : {&page_fd_, &wake_reader_, &wake_writer_, &socket_}) fd->Reset();
  steps_.AfterForkInChild();
}

bool Connection::HasFailed(const Feature& feature) const {
  return std::ranges::count(failed_, feature.capability()) > 0;
}

void Connection::ForEachFeature(Lock& lock, auto call) {
  for (Feature* feature : features_) {
    if (HasFailed(*feature)) continue;
    try {
      call(*feature);
    } catch (const std::exception& error) {
      if (!lock.owns_lock()) lock.lock();
      failed_.push_back(feature->capability());
      WithdrawFailed(facts_);
      facts_unsent_ = true;
      feature->OnAbandoned();
      lock.unlock();
      feature->SayThatItFailed(error);
      lock.lock();
    }
  }
}

void Connection::WithdrawFailed(ipc::Facts& facts) {
  for (const ipc::Capability capability : failed_) {
    std::erase(facts.capabilities, NameOf(capability));
    // An empty list would say that it has them all.
    if (facts.capabilities.empty()) closed_ = true;
  }
}

void Connection::Run() {
  pthread_setname_np(pthread_self(), "npushim");
  try {
    while (RunOnce()) {
    }
  } catch (const std::exception&) {
    // Out of memory. The job goes on without a daemon.
  }
  const Lock lock(mutex_);
  for (Feature* feature : features_) feature->OnAbandoned();
  closed_ = true;
  connected_ = false;
  socket_.Reset();
}

bool Connection::RunOnce() {
  if (Clock::now() >= next_connect_) Connect();

  Lock lock(mutex_);
  if (closed_ || wake_reader_.get() < 0) return false;
  Time next = Time::max();
  ForEachFeature(lock, [&](Feature& feature) { next = std::min(next, feature.OnWake(lock)); });
  const bool all_sent = Flush();
  if (connected_ && socket_.get() < 0) connected_ = false;
  if (!connected_) next_connect_ = std::min(next_connect_, Clock::now() + kReconnectPeriod);
  next = std::min(next, next_connect_);
  pollfd watched[] = {{wake_reader_.get(), POLLIN, 0},
                      {connected_ ? socket_.get() : -1,
                       static_cast<int16_t>(all_sent ? POLLIN : POLLIN | POLLOUT), 0}};
  lock.unlock();

  poll(watched, 2, PollTimeoutMs(next));
  if (watched[0].revents != 0) {
    lock.lock();
    char ignored[256];
    if (recv(wake_reader_.get(), ignored, sizeof ignored, MSG_DONTWAIT) == 0) return false;
    lock.unlock();
  }
  if ((watched[1].revents & ~POLLOUT) != 0) Receive();
  return true;
}

void Connection::Connect() {
  next_connect_ = Clock::now() + kReconnectPeriod;
  for (const ipc::RuntimeDir& dir : dirs_) {
    Lock lock(mutex_);
    // Made under the lock, so that a fork cannot inherit it unseen.
    socket_.Reset(ipc::NewSocket(SOCK_SEQPACKET));
    const int socket = socket_.get();
    lock.unlock();
    const bool trusted =
        ipc::Connect(socket, dir.path + ipc::kJobsSocket) && ipc::IsTrustedDaemon(socket, dir);

    lock.lock();
    connected_ = trusted;
    if (Send(ToMessage(ipc::Hello{instance_, getpid(), facts_}), page_fd_.get())) {
      runtime_dir_ = dir.path;
      next_connect_ = Time::max();
      ForEachFeature(lock, [](Feature& feature) { feature.OnConnected(); });
      return;
    }
    connected_ = false;
    socket_.Reset();
  }
}

void Connection::Receive() {
  ipc::Message message;
  Lock lock(mutex_);
  const ipc::Transfer transfer = ipc::Receive(socket_.get(), &message);
  if (transfer == ipc::Transfer::kClosed || transfer == ipc::Transfer::kMalformed) {
    connected_ = false;
    socket_.Reset();
  } else if (auto welcome = ipc::As<ipc::Welcome>(message)) {
    welcome_ = *std::move(welcome);
  } else {
    ForEachFeature(lock, [&](Feature& feature) { feature.OnMessage(message, lock); });
    for (Feature* feature : features_) {
      if (HasFailed(*feature)) feature->OnMessageWhileOff(message);
    }
  }
}

}  // namespace npud::shim
