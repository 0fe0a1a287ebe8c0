#include "common/api/validate.h"

#include <google/protobuf/unknown_field_set.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/api/option_text.h"
#include "common/api/roster.h"

namespace npud {
namespace {

constexpr size_t kNewIdBytes = 5;
constexpr size_t kMaxRelativePathBytes = 1024;

absl::Status CheckKnown(const google::protobuf::Message& message) {
  const auto& unknown = message.GetReflection()->GetUnknownFields(message);
  if (unknown.empty()) return absl::OkStatus();
  const int number = unknown.field(0).number();
  const auto* field = message.GetDescriptor()->FindFieldByNumber(number);
  const std::string what =
      field != nullptr ? "the value given for " + request::FlagOf(field->name())
                       : absl::StrCat("field ", number, " of ", message.GetDescriptor()->name());
  return Invalid("npud " NPUD_VERSION " does not know " + what +
                 "; upgrade npud, or remove the newer option");
}

}  // namespace

absl::StatusOr<CheckedTrace> Normalize(v1::StartCaptureRequest& request) {
  for (const absl::Status& status :
       {CheckKnown(request), CheckKnown(request.options()), Normalize(*request.mutable_selector()),
        CheckRoster(request.roster())}) {
    if (!status.ok()) return status;
  }
  if (const auto id = request::CheckId(request.id()); request.has_id() && !id.ok()) {
    return Invalid(id.error());
  }
  auto options = ToOptionSet(request.options(), request::TraceTable());
  if (!options.ok()) return options.status();
  const auto warnings = request::NormalizeTrace(*options);
  if (!warnings.ok()) return Invalid(warnings.error());
  Store(*options, *request.mutable_options());
  return CheckedTrace{*std::move(options), *warnings};
}

absl::Status Normalize(v1::Selector& selector) {
  if (absl::Status status = CheckKnown(selector); !status.ok()) return status;
  const auto set = ToOptionSet(selector, request::SelectorTable());
  if (!set.ok()) return set.status();
  Store(*set, selector);
  if (!selector.pids().empty() && selector.pids(0) == 0) selector.clear_pids();
  return absl::OkStatus();
}

absl::StatusOr<request::OptionSet> Normalize(v1::MonitorOptions& options) {
  if (absl::Status status = CheckKnown(options); !status.ok()) return status;
  auto set = ToOptionSet(options, request::MonitorTable());
  if (!set.ok()) return set;
  Store(*set, options);
  const Expected<void> valid = request::CheckMonitor(*set);
  return valid.ok() ? set : Invalid(valid.error());
}

std::string NewCaptureId() {
  std::string bytes(kNewIdBytes, '\0');
  // std::random_device asks the processor what it can do, which a hypervisor answers slowly.
  if (getentropy(bytes.data(), bytes.size()) != 0) {
    std::random_device random;
    std::generate(bytes.begin(), bytes.end(), std::ref(random));
  }
  return absl::BytesToHexString(bytes);
}

bool WantsAccelerator(const v1::TraceOptions& options) {
  const auto& activities = options.activities();
  return activities.empty() ||
         std::find(activities.begin(), activities.end(), v1::TraceOptions::NPU) != activities.end();
}

bool IsContainedPath(std::string_view name) {
  if (name.size() > kMaxRelativePathBytes || name.find('\0') != std::string_view::npos)
    return false;
  const std::vector<absl::string_view> parts = absl::StrSplit(ToAbsl(name), '/');
  return std::none_of(parts.begin(), parts.end(), [](absl::string_view part) {
    return part.empty() || part == "." || part == "..";
  });
}

}  // namespace npud
