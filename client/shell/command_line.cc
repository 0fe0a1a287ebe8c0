#include "client/shell/command_line.h"

#include <absl/strings/ascii.h>

#include <CLI/CLI.hpp>
#include <deque>

#include "client/shell/output.h"

namespace npud {
namespace {

constexpr char kSummary[] = "Profiles running PyTorch and MindSpore jobs, through npud.";
constexpr char kFooter[] = R"(Examples:
  npuctl status
  npuctl nputrace --start-step 10 --iterations 2 --wait
  npuctl --certs-dir certs --hostname 'node[01-16]' nputrace --iterations 2

Exit codes: 0 success; 1 refused or failed; 2 usage error; 3 partial success;
4 no daemon could be reached, or TLS failed.)";

std::vector<Flag> FlagsFor(const Command* command, const std::vector<Flag>& connection_flags) {
  const Flag json = {"--json", "", "Print the result as one JSON object", kCommonGroup};
  if (command == nullptr) return connection_flags + std::vector{json};
  return command->flags +
         (command->is_local ? std::vector{json} : connection_flags + std::vector{json});
}

// "--log-file" for "--Log_File=x".
std::string FlagName(const std::string& word) {
  std::string name = word.substr(0, word.find('='));
  if (!name.starts_with("--")) return name;
  std::ranges::replace(name, '_', '-');
  return Lower(name);
}

class Parser {
 public:
  Parser(const std::vector<Command>& commands, const std::vector<Flag>& connection_flags)
      : commands_(commands), connection_flags_(connection_flags) {}

  CommandLine Parse(Row words) {
    const auto dashes = std::ranges::find(words, "--");
    has_dashes_ = dashes != words.end();
    if (has_dashes_) line_.arguments.job.assign(dashes + 1, words.end());
    if (!words.empty() && words[0] == "help") words[0] = "--help";
    for (words_.assign(words.begin(), dashes); !words_.empty();) {
      const std::string word = Take();
      IsFlag(word) ? ReadFlag(word) : ReadWord(word);
    }
    GiveBackPositional();
    if (!HasCommand()) {
      Refuse(Advice());
    } else if (line_.command->takes_job == line_.arguments.job.empty()) {
      Refuse(line_.command->takes_job
                 ? "give the command to run after '--', as in: npuctl run -- python train.py"
                 : "'npuctl " + line_.command->name + "' takes nothing after '--'");
    }
    return line_;
  }

 private:
  static bool IsFlag(const std::string& word) {
    return word.size() > 1 && word[0] == '-' && !absl::ascii_isdigit(word[1]);
  }
  bool HasCommand() const { return line_.command != nullptr && line_.command->run != nullptr; }
  std::string Prefix() const { return line_.command == nullptr ? "" : line_.command->name + " "; }
  void Refuse(const std::string& error) { line_.status.Update(Invalid(error)); }

  std::string Take() {
    std::string word = std::move(words_.front());
    words_.pop_front();
    return word;
  }

  const Flag* FindFlag(const std::string& word) const {
    const auto flag = std::ranges::find_if(flags_, [name = FlagName(word)](const Flag& each) {
      return each.name == name || each.alias == name;
    });
    return IsFlag(word) && flag != flags_.end() ? &*flag : nullptr;
  }

  // The command's positional argument, if it has one that is not given yet.
  const Flag* FreePositional() const {
    const Flag& first = flags_.front();
    return IsFlag(first.name) || line_.arguments.Has(first.name) ? nullptr : &first;
  }

  // The commands that may come next.
  Row CommandNames() const {
    Row names;
    for (const Command& command : commands_) {
      if (!command.name.starts_with(Prefix())) continue;
      const std::string name = command.name.substr(Prefix().size());
      if (name.find(' ') == std::string::npos) names.push_back(name);
    }
    return names;
  }

  std::string Advice() const {
    const std::string help = "see 'npuctl " + Prefix() + "--help'";
    if (!HasCommand()) return "name a command: " + Join(CommandNames(), ", ") + "; " + help;
    const bool lacks_dashes = line_.command->takes_job && !has_dashes_;
    return (lacks_dashes ? "the command to run goes after '--'; " : "") + help;
  }

  // A command's name, or after that its positional argument.
  void ReadWord(const std::string& word) {
    const auto command = std::ranges::find(commands_, Prefix() + word, &Command::name);
    if (command != commands_.end()) {
      line_.command = &*command;
      flags_ = FlagsFor(line_.command, connection_flags_);
    } else if (const Flag* positional = FreePositional(); positional != nullptr) {
      line_.arguments.values[positional->name] = word;
    } else {
      Refuse(NotExpected(word, CommandNames(), Advice()));
    }
  }

  void ReadFlag(const std::string& word) {
    const std::string name = word == "-h" ? "--help" : FlagName(word);
    if (name == "--help" || (name == "--version" && line_.command == nullptr)) {
      line_.arguments.values[name] = "true";
    } else if (const Flag* flag = FindFlag(word); flag == nullptr) {
      Row names;
      for (const Flag& each : flags_) {
        if (IsFlag(each.name)) names.push_back(each.name);
      }
      Refuse(NotExpected(
          name, names,
          HasCommand() ? Advice() : "put the flags of a command after the command name"));
    } else {
      const size_t equals = word.find('=');
      const auto text =
          equals == std::string::npos ? std::nullopt : std::optional(word.substr(equals + 1));
      flag->value_name.empty() ? ReadSwitch(*flag, text) : ReadValue(*flag, text);
    }
  }

  void ReadSwitch(const Flag& flag, std::optional<std::string> text) {
    if (!text && !words_.empty() && ParseBool(words_.front()).ok()) {
      text = Take();
      const std::string word = FoldWord(*text);
      if (HasCommand() && word != "true" && word != "false") ambiguous_ = {flag.name, *text};
    }
    const auto on = ParseBool(text.value_or("").empty() ? "true" : *text);
    if (!on.ok()) return Refuse(flag.name + ": " + on.error() + "; " + Advice());
    line_.arguments.values[flag.name] = *on ? "true" : "false";
  }

  // In "cancel --json 1", the 1 is the id. It is the switch's only if the id is given elsewhere.
  void GiveBackPositional() {
    const Flag* positional = FreePositional();
    if (!ambiguous_ || positional == nullptr || line_.arguments.Has(positional->optional_with))
      return;
    line_.arguments.values[ambiguous_->first] = "true";
    line_.arguments.values[positional->name] = ambiguous_->second;
  }

  void ReadValue(const Flag& flag, const std::optional<std::string>& text) {
    if (!text && (words_.empty() || FindFlag(words_.front()) != nullptr))
      return Refuse(flag.name + " needs a value (" + flag.value_name + "); " + Advice());
    std::string& value = line_.arguments.values[flag.name] = text ? *text : Take();
    // The shell splits "a, b" and "--flag= a" in two. Only a list may take a word that could be the
    // positional argument.
    const bool is_list = flag.value_name == "HOSTS" || flag.value_name == "LABELS";
    while (!words_.empty() && !IsFlag(words_.front())) {
      const bool has_comma = value.ends_with(',') || words_.front().starts_with(',');
      const bool is_split = has_comma || (text && value.empty());
      if (!is_split || (FreePositional() != nullptr && !(is_list && has_comma))) break;
      value += Take();
    }
  }

  const std::vector<Command>& commands_;
  const std::vector<Flag>& connection_flags_;
  std::vector<Flag> flags_ = FlagsFor(nullptr, connection_flags_);  // Those that may come next.
  std::deque<std::string> words_;                                   // Those not read yet.
  bool has_dashes_ = false;
  // A switch, and the word after it that may be either its value or the positional argument.
  std::optional<std::pair<std::string, std::string>> ambiguous_;
  CommandLine line_;
};

// The help of a command, of a group, or with null of npuctl. CLI11 lays it out, as it does npud's.
std::string Help(const std::vector<Command>& commands, const Command* command,
                 const std::vector<Flag>& connection_flags) {
  const std::string prefix = command == nullptr ? "" : command->name + " ";
  CLI::App app(command == nullptr ? kSummary : command->summary, Trim("npuctl " + prefix));
  app.require_subcommand(0, 1)->get_formatter()->column_width(35);
  for (const Command& each : commands) {
    if (each.name.starts_with(prefix) && each.name.find(' ', prefix.size()) == std::string::npos)
      app.add_subcommand(each.name.substr(prefix.size()), each.summary);
  }
  if (command != nullptr && command->run == nullptr) return app.help();
  if (command == nullptr) app.set_version_flag("--version", "");
  app.footer(command == nullptr ? kFooter : "Examples:\n" + command->examples);
  for (const Flag& flag : FlagsFor(command, connection_flags)) {
    const std::string help =
        (flag.alias.empty() ? "" : "Short form: " + flag.alias + ". ") + flag.help;
    CLI::Option* option =
        flag.value_name.empty() ? app.add_flag(flag.name, help) : app.add_option(flag.name, help);
    option->type_name(flag.value_name)->group(flag.group);
  }
  return app.help();
}

}  // namespace

CommandLine ParseCommandLine(const std::vector<Command>& commands,
                             const std::vector<Flag>& connection_flags, Row words) {
  return Parser(commands, connection_flags).Parse(std::move(words));
}

ExitCode RunCommandLine(const std::vector<Command>& commands,
                        const std::vector<Flag>& connection_flags, const Row& words) {
  const auto [command, arguments, status] = ParseCommandLine(commands, connection_flags, words);
  if (arguments.Has("--version") || arguments.Has("--help")) {
    const std::string text = arguments.Has("--version") ? "npuctl " NPUD_VERSION "\n"
                                                        : Help(commands, command, connection_flags);
    std::fputs(text.c_str(), stdout);
    return kSucceeded;
  }
  const CommandResult result = status.ok() ? command->run(arguments) : status;
  if (result.ok()) return *result;
  const ExitCode code = absl::IsInvalidArgument(result.status()) ? kUsage
                        : absl::IsUnavailable(result.status())   ? kUnreachable
                                                                 : kFailed;
  return Fail(arguments, code, ErrorText(result.status()));
}

}  // namespace npud
