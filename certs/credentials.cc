#include "certs/credentials.h"

namespace npud::certs {

absl::Status Credentials::Load() {
  if (dir_.empty()) return absl::OkStatus();
  auto server = TlsContext::Load(dir_, TlsContext::Role::kServer, password_);
  password_.NeverPrompt();
  if (!server.ok()) return server.status();
  auto peer = TlsContext::Load(dir_, TlsContext::Role::kPeer, password_);
  if (!peer.ok()) return peer.status();
  auto loaded = std::make_shared<const Contexts>(Contexts{*std::move(server), *std::move(peer)});
  const std::lock_guard lock(mutex_);
  current_ = std::move(loaded);
  return absl::OkStatus();
}

std::shared_ptr<const Credentials::Contexts> Credentials::Current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

}  // namespace npud::certs
