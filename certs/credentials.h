// A daemon's certificates, which can be replaced while it runs.
#pragma once

#include <mutex>

#include "certs/tls_context.h"

namespace npud::certs {

class Credentials {
 public:
  struct Contexts {
    TlsContext server;
    TlsContext peer;
  };

  // An empty `dir` means that there is no TLS.
  Credentials(std::string dir, const std::string& password_file)
      : dir_(std::move(dir)), password_(password_file) {}

  // Reads the folder. On an error, what was read before stays in use. Only the first call may
  // prompt for a password. One thread at a time.
  absl::Status Load();

  // Null without TLS. Thread-safe.
  std::shared_ptr<const Contexts> Current() const;

 private:
  const std::string dir_;
  KeyPassword password_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Contexts> current_;
};

}  // namespace npud::certs
