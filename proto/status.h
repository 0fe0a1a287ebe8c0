// Joins base/'s text and errors to Abseil's.
#pragma once

#include "absl/status/statusor.h"
#include "base/text.h"

namespace npud {

// The Abseil of some distributions has a string_view of its own.
inline absl::string_view ToAbsl(std::string_view text) { return {text.data(), text.size()}; }
inline std::string ErrorText(const absl::Status& status) { return std::string(status.message()); }

// INVALID_ARGUMENT with `error` after `subject`, or OK if there is no error.
inline absl::Status InvalidIf(const std::string& error, const std::string& subject = "") {
  if (error.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(subject.empty() ? error : subject + ": " + error);
}

}  // namespace npud
