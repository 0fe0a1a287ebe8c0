#include "client/flags/trace_flags.h"

#include "client/shell/output.h"
#include "common/api/option_text.h"
#include "common/api/validate.h"
#include "common/base/text_file.h"

namespace npud {
namespace {

using request::Kind;

constexpr int kMaxConfigDepth = 4;

const char* ValueName(Kind kind) {
  switch (kind) {
    case Kind::kSwitch:
      return "";
    case Kind::kBool:
      return "BOOL";
    case Kind::kInteger:
    case Kind::kNumber:
      return "N";
    case Kind::kSeconds:
      return "TIME";
    case Kind::kMegabytes:
      return "SIZE";
    case Kind::kText:
      return "TEXT";
    case Kind::kChoice:
      return "NAME";
    default:
      return "LIST";
  }
}

std::string EntryText(const Json& value) {
  if (!value.is_array()) return value.is_string() ? value.get<std::string>() : value.dump();
  Row items;
  for (const Json& item : value) items.push_back(EntryText(item));
  return Join(items, ",");
}

void Flatten(const Json& object, const std::string& prefix, request::ConfigEntries& entries) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) {
      Flatten(value, prefix + key + ".", entries);
    } else if (!value.is_null()) {
      entries.emplace_back(prefix + key, EntryText(value));
    }
  }
}

Expected<request::ConfigFile> ParseConfigText(const std::string& saved) {
  const std::string text = request::TidyConfigText(saved);
  std::string last_key;
  Json json;
  try {
    json = Json::parse(text, [&](int depth, Json::parse_event_t event, Json& parsed) {
      if (event == Json::parse_event_t::key) last_key = parsed;
      if (depth > kMaxConfigDepth) throw std::length_error("nested too deeply");
      return true;
    });
  } catch (const std::exception&) {
    return Problem{(last_key.empty() ? "" : "at or after \"" + last_key.substr(0, 100) + "\": ") +
                   "it is not valid JSON, or is truncated"};
  }
  if (!json.is_object()) return Problem{"it is not a JSON object of options"};
  request::ConfigEntries entries;
  Flatten(json, "", entries);
  return request::ReadConfig(entries, request::Dialect::kTorchNpu);
}

absl::StatusOr<request::ConfigFile> LoadConfig(const std::string& setting) {
  const bool is_inline = Trim(setting).starts_with('{');
  const auto text =
      is_inline ? Expected<std::string>(setting) : ReadTextFile(setting, request::kMaxConfigBytes);
  if (!text.ok()) return Invalid(text.error(), "--config");
  const std::string name = is_inline ? "--config" : setting;
  auto config = ParseConfigText(*text);
  if (!config.ok()) return Invalid(config.error(), name);
  if (config->why_off) {
    config->warnings.push_back(*config->why_off + ", so only its other options are used");
  }
  for (const std::string& warning : config->warnings) PrintWarning(name + ": " + warning);
  return *std::move(config);
}

}  // namespace

std::vector<Flag> FlagsOf(const request::Table& table, const request::OptionSet* defaults) {
  std::vector<Flag> flags;
  for (const request::Option& option : table) {
    const std::string choices = option.choices;
    const std::string fallback =
        defaults != nullptr ? defaults->Text(option.name) : option.fallback;
    const bool is_shown = !fallback.empty() && (option.kind != Kind::kSwitch || fallback == "true");
    flags.push_back({option.flag(), ValueName(option.kind),
                     option.help + (choices.empty() ? "" : ". Values: " + choices) +
                         (is_shown ? " (default: " + fallback + ")" : ""),
                     option.group});
  }
  return flags;
}

absl::StatusOr<request::OptionSet> OptionsFromFlags(const Arguments& arguments,
                                                    const request::Table& table) {
  request::OptionSet options(table);
  for (const request::Option& option : table) {
    if (!arguments.Has(option.flag())) continue;
    const auto set = options.Set(option.name, arguments.Get(option.flag()));
    if (!set.ok()) return Invalid(set.error(), option.flag());
  }
  return options;
}

Flag RoleFlag() { return {"--role", "LIST", "Show only the processes with these roles"}; }

v1::Selector RolesFromFlags(const Arguments& arguments) {
  v1::Selector selector;
  for (const std::string& role : SplitList(arguments.Get("--role"))) selector.add_role(role);
  return selector;
}

std::vector<Flag> TraceFlags(const request::OptionSet* defaults) {
  const Flag config = {"--config", "FILE",
                       "Read options from a profiler_config.json file, or from JSON in the "
                       "MS_PROFILER_OPTIONS format; flags override them"};
  return FlagsOf(request::TraceTable(), defaults) + FlagsOf(request::SelectorTable()) +
         std::vector{config};
}

absl::StatusOr<request::ConfigFile> TraceFromFlags(const Arguments& arguments) {
  const auto trace = OptionsFromFlags(arguments, request::TraceTable());
  if (!trace.ok()) return trace.status();
  const auto selector = OptionsFromFlags(arguments, request::SelectorTable());
  if (!selector.ok()) return selector.status();
  auto config =
      arguments.Has("--config") ? LoadConfig(arguments.Get("--config")) : request::ConfigFile();
  if (!config.ok()) return config;
  if (trace->Has("duration_ms")) config->trace.Erase("iterations");
  config->trace.Override(*trace);
  config->selector.Override(*selector);
  return config;
}

absl::StatusOr<v1::StartCaptureRequest> RequestFromFlags(const Arguments& arguments,
                                                         Row* warnings) {
  auto typed = TraceFromFlags(arguments);
  if (!typed.ok()) return typed.status();
  v1::StartCaptureRequest request;
  request.set_id(Trim(arguments.Get("--id", NewCaptureId())));
  if (const auto id = request::CheckId(request.id()); !id.ok()) return Invalid(id.error());
  // As in dyno, pid 0 stands for every process.
  if (typed->selector.Text("pids").starts_with('0')) typed->selector.Erase("pids");
  Store(typed->selector, *request.mutable_selector());
  // The daemon gets the options as typed, so that its record holds the warnings too.
  Store(typed->trace, *request.mutable_options());
  const auto checked = request::NormalizeTrace(typed->trace);
  if (!checked.ok()) return Invalid(checked.error());
  if (warnings != nullptr) *warnings = *checked;
  return request;
}

}  // namespace npud
