// A value, or why there is none. For code that the shim links, which cannot have Abseil.
#pragma once

#include <optional>
#include <string>
#include <utility>

namespace npud {

struct Problem {
  std::string text;  // For the user: the cause and the remedy.
};

template <typename T>
class Expected {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Expected(T value) : value_(std::move(value)) {}
  Expected(Problem problem) : error_(std::move(problem.text)) {}
  // NOLINTEND(google-explicit-constructor)

  bool ok() const { return value_.has_value(); }
  const std::string& error() const { return error_; }
  Problem problem() const { return {error_}; }
  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

 private:
  std::optional<T> value_;
  std::string error_;
};

// Success, or why not.
template <>
class [[nodiscard]] Expected<void> {
 public:
  Expected() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  Expected(Problem problem) : problem_(std::move(problem)) {}

  bool ok() const { return !problem_; }
  std::string error() const { return problem().text; }
  Problem problem() const { return problem_.value_or(Problem()); }

 private:
  std::optional<Problem> problem_;
};

}  // namespace npud
