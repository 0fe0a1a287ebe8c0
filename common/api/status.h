// Joins base/'s text and errors to Abseil's.
#pragma once

#include "absl/status/statusor.h"
#include "common/base/text.h"

namespace npud {

// The Abseil of some distributions has a string_view of its own.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
inline std::string ErrorText(const absl::Status& status) { return std::string(status.message()); }

// INVALID_ARGUMENT with `error` after `subject`.
inline absl::Status Invalid(const std::string& error, const std::string& subject = "") {
  return absl::InvalidArgumentError(subject.empty() ? error : subject + ": " + error);
}

template <typename T>
absl::Status ToStatus(const Expected<T>& result, const std::string& subject = "") {
  return result.ok() ? absl::OkStatus() : Invalid(result.error(), subject);
}

}  // namespace npud
