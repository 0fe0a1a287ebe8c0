#include "proto/validate.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <random>

#include "proto/option_text.h"
#include "proto/text.h"

namespace npud {
namespace {

using google::protobuf::FieldDescriptor;
using Options = v1::TraceOptions;

constexpr size_t kMaxIdBytes = 64;
constexpr size_t kMaxPathBytes = 3800;  // Leaves room below PATH_MAX for the trace's own name.
constexpr size_t kMaxOptionBytes = 16384;
constexpr double kYearSeconds = 365.0 * 24 * 3600;

absl::Status Invalid(const std::string& text) { return absl::InvalidArgumentError(text); }

absl::Status CheckRanges(const Options& options, const v1::Selector& selector) {
  struct Range {
    const char* field;
    bool present;
    double value, least, most;
  };
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const Range ranges[] = {
      {"start_step", true, real(options.start_step()), -1, 1e15},
      {"iterations", options.has_iterations(), real(options.iterations()), 1, 1e9},
      {"warmup", true, real(options.warmup()), 0, 1e9},
      {"duration_ms", options.has_duration_ms(), real(options.duration_ms()), 1, 1e10},
      {"profile_start_time", true, real(options.profile_start_time()), 0, 9e12},
      {"timeout_s", options.has_timeout_s(), options.timeout_s(), 0.001, kYearSeconds},
      {"max_duration_s", true, options.max_duration_s(), 0.001, kYearSeconds},
      {"storage_limit_mb", options.has_storage_limit_mb(), options.storage_limit_mb(), 1, 4e9},
      {"gc_detect_threshold", true, options.gc_detect_threshold(), 0, 1e9},
      {"job_id", true, real(selector.job_id()), 0, 1e18},
      {"process_limit", selector.has_process_limit(), real(selector.process_limit()), 1, 1e10},
  };
  for (const Range& range : ranges) {
    if (range.present && !(range.value >= range.least && range.value <= range.most)) {
      return Invalid(absl::StrFormat("%s must be from %.15g to %.15g, not %.15g",
                                     FlagName(range.field), range.least, range.most, range.value));
    }
  }
  const auto out_of_range = [](int64_t number) { return number < 0 || number > INT32_MAX; };
  if (std::any_of(selector.pids().begin(), selector.pids().end(), out_of_range) ||
      std::any_of(selector.rank_list().begin(), selector.rank_list().end(), out_of_range)) {
    return Invalid("--pids and --rank-list take numbers from 0 to 2147483647");
  }
  return absl::OkStatus();
}

absl::Status CheckWindow(const Options& options) {
  if (!options.has_iterations() && !options.has_duration_ms()) {
    return Invalid("say how much to capture, with --iterations N or --duration-ms MS");
  }
  if (options.start_step() >= 0 && options.profile_start_time() > 0) {
    return Invalid("--start-step and --profile-start-time both set the start; give one of them");
  }
  if (options.start_step() >= 0 && options.warmup() > options.start_step()) {
    return Invalid("--warmup runs before --start-step, so it cannot be the larger of the two");
  }
  if (static_cast<double>(options.duration_ms()) > options.max_duration_s() * 1000) {
    return Invalid(absl::StrFormat(
        "--duration-ms %d is over the limit of %g s; shorten it, or raise --max-duration",
        options.duration_ms(), options.max_duration_s()));
  }
  return absl::OkStatus();
}

absl::Status CheckText(const Options& options) {
  if (options.log_file().empty() || options.log_file().size() > kMaxPathBytes) {
    return Invalid(absl::StrCat("--log-file must name a folder in 1 to ", kMaxPathBytes, " bytes"));
  }
  size_t total_bytes = 0;
  for (const auto& [name, text] : FieldsAsText(options)) {
    if (text.find('\0') != std::string::npos || ValidUtf8(text) != text) {
      return Invalid(FlagName(name) + " must be UTF-8 text with no NUL byte");
    }
    total_bytes += name.size() + text.size();
  }
  if (total_bytes > kMaxOptionBytes) {
    return Invalid(absl::StrCat("the options take more than ", kMaxOptionBytes,
                                " bytes; shorten the mstx domain lists"));
  }
  return absl::OkStatus();
}

// Describes one thing in `message` that this version has no name for, or returns "".
std::string FindUnknown(const google::protobuf::Message& message) {
  const auto& unknown = message.GetReflection()->GetUnknownFields(message);
  if (unknown.empty()) return "";
  const int number = unknown.field(0).number();
  const FieldDescriptor* field = message.GetDescriptor()->FindFieldByNumber(number);
  if (field != nullptr) return "the value given for " + FlagName(field->name());
  return absl::StrCat("field ", number, " of ", message.GetDescriptor()->name());
}

template <typename List>
void SortUnique(List& list) {
  std::sort(list.begin(), list.end());
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

void ClearDefaults(Options& options) {
  const auto* reflection = Options::GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection->ListFields(options, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL &&
        reflection->GetBool(options, field) == field->default_value_bool()) {
      reflection->ClearField(&options, field);
    }
  }
  if (options.profiler_level() == Options::Level0) options.clear_profiler_level();
  if (options.export_type() == Options::Text) options.clear_export_type();
  if (options.profile_start_time() == 0) options.clear_profile_start_time();
  if (options.profiler_level() <= Options::Level0 && options.aic_metrics() == Options::AiCoreNone) {
    options.clear_aic_metrics();
  }
  SortUnique(*options.mutable_activities());
  SortUnique(*options.mutable_host_sys());
  if (options.activities_size() == 2) options.clear_activities();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> Normalize(v1::StartCaptureRequest& request) {
  Options& options = *request.mutable_options();
  v1::Selector& selector = *request.mutable_selector();
  for (const std::string& unknown :
       {FindUnknown(request), FindUnknown(options), FindUnknown(selector)}) {
    if (!unknown.empty()) {
      return Invalid("npud " NPUD_VERSION " does not know " + unknown +
                     "; upgrade npud, or leave the newer option out");
    }
  }
  if (request.has_id() && !IsValidCaptureId(request.id())) {
    return Invalid("a capture id is 1 to 64 letters, digits, '-' or '_'");
  }
  if (absl::Status status = CheckRanges(options, selector); !status.ok()) return status;

  std::vector<std::string> warnings;
  if (options.has_iterations() && options.has_duration_ms()) {
    warnings.emplace_back("--duration-ms is ignored, because --iterations is given");
    options.clear_duration_ms();
  }
  if (options.async_mode() && !options.analyse()) {
    warnings.emplace_back("--async-mode has no effect without --analyse");
    options.clear_async_mode();
  }
  ClearDefaults(options);
  SortUnique(*selector.mutable_pids());
  SortUnique(*selector.mutable_rank_list());
  if (!selector.pids().empty() && selector.pids(0) == 0) selector.clear_pids();

  if (absl::Status status = CheckWindow(options); !status.ok()) return status;
  if (absl::Status status = CheckText(options); !status.ok()) return status;
  return warnings;
}

bool IsValidCaptureId(std::string_view id) {
  return !id.empty() && id.size() <= kMaxIdBytes && std::all_of(id.begin(), id.end(), [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_';
  });
}

std::string NewCaptureId() {
  std::random_device random;
  return absl::StrFormat("%08x%02x", random(), random() % 256);
}

bool WantsAccelerator(const Options& options) {
  const auto& activities = options.activities();
  return activities.empty() ||
         std::find(activities.begin(), activities.end(), Options::NPU) != activities.end();
}

}  // namespace npud
