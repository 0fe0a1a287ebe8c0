#include "client/shell/command_line.h"

#include <absl/strings/ascii.h>

#include <CLI/CLI.hpp>
#include <set>

#include "client/shell/output.h"
#include "common/api/status.h"

namespace npud {
namespace {

constexpr char kFooter[] = R"(Examples:
  npuctl status
  npuctl nputrace --start-step 10 --iterations 2 --wait
  npuctl --certs-dir certs --hostname 'node[01-16]' nputrace --iterations 2

Exit codes: 0 all succeeded; 1 refused or failed; 2 usage; 3 only part succeeded;
4 no daemon reached, or TLS failed.)";

Flag JsonFlag() { return {"--json", "", "Print one JSON object", kCommonGroup}; }

// Spells flags the one way that the parser knows. It accepts --Log_File, "--with-stack True", and
// a list that the shell split at a space after a comma.
std::vector<std::string> Canonical(const std::vector<std::string>& words,
                                   const std::set<std::string>& switches,
                                   const std::map<std::string, std::string>& aliases) {
  std::vector<std::string> result;
  for (std::string word : words) {
    if (const auto alias = aliases.find(word.substr(0, word.find('='))); alias != aliases.end()) {
      word.replace(0, alias->first.size(), alias->second);
    }
    if (word.starts_with("--")) {
      for (size_t i = 0; i < word.size() && word[i] != '='; ++i) {
        word[i] = word[i] == '_' ? '-' : absl::ascii_tolower(word[i]);
      }
      result.push_back(word);
    } else if (!result.empty() && switches.contains(result.back()) && ParseBool(word).ok()) {
      result.back() += "=" + word;
    } else if (!result.empty() && (result.back().ends_with(',') || word.starts_with(','))) {
      result.back() += word;
    } else {
      result.push_back(word);
    }
  }
  return result;
}

class Parser {
 public:
  Parser(const std::vector<Command>& commands, std::vector<Flag> connection_flags,
         const std::vector<std::string>& typed)
      : common_flags_(std::move(connection_flags)) {
    common_flags_.push_back(JsonFlag());
    for (const std::string& word : typed)
      mentioned_.insert(FoldWord(word.substr(0, word.find('='))));
    app_.footer(kFooter);
    app_.set_version_flag("--version", "npuctl " NPUD_VERSION);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(35);
    AddFlags(app_, common_flags_);
    for (const Command& command : commands) AddCommand(command, typed);
  }

  ExitCode Run(const std::vector<std::string>& typed) {
    const auto dashes = std::find(typed.begin(), typed.end(), "--");
    if (dashes != typed.end()) arguments_.job.assign(dashes + 1, typed.end());
    std::vector<std::string> words = Canonical({typed.begin(), dashes}, switches_, aliases_);
    // Known before parsing, so that a usage error is JSON too.
    if (std::count(words.begin(), words.end(), "--json") > 0) arguments_.values["--json"] = "true";
    try {
      std::reverse(words.begin(), words.end());
      app_.parse(words);
    } catch (const CLI::Success& help) {
      app_.exit(help);
      return kSucceeded;
    } catch (const CLI::ParseError& error) {
      return Fail(arguments_, kUsage, Explain(error, dashes != typed.end()));
    }
    if (chosen_ == nullptr) return Fail(arguments_, kUsage, NameACommand(""));
    if (chosen_->takes_job == arguments_.job.empty()) {
      return Fail(arguments_, kUsage,
                  chosen_->takes_job
                      ? "give the command to run after '--', as in: npuctl run -- python train.py"
                      : "'npuctl " + chosen_->name + "' takes nothing after '--'");
    }
    return chosen_->run(arguments_);
  }

 private:
  std::string Explain(const CLI::ParseError& error, bool has_dashes) const {
    const std::vector<std::string> extras = app_.remaining(/*recurse=*/true);
    const std::string first = extras.empty() ? "" : extras[0].substr(0, extras[0].find('='));
    if (chosen_ == nullptr && !extras.empty()) return NameACommand(first);
    std::string advice = SeeHelp(chosen_ != nullptr ? chosen_->name : "");
    if (chosen_ != nullptr && chosen_->takes_job && !has_dashes) {
      advice.insert(0, "the command to run goes after '--'; ");
    }
    if (dynamic_cast<const CLI::ExtrasError*>(&error) == nullptr)
      return error.what() + ("; " + advice);
    return NotExpected(first, first.starts_with('-') ? flag_names_ : Row(), advice);
  }

  std::string NameACommand(const std::string& typed) const {
    const CLI::App* parent = app_.get_subcommands().empty() ? &app_ : app_.get_subcommands()[0];
    std::vector<std::string> names;
    for (const CLI::App* each : parent->get_subcommands(nullptr)) names.push_back(each->get_name());
    const std::string advice = "name a command: " + Join(names, ", ") + "; " +
                               SeeHelp(parent == &app_ ? "" : parent->get_name());
    return typed.empty() ? advice
                         : NotExpected(typed, typed.starts_with('-') ? flag_names_ : names, advice);
  }

  static std::string SeeHelp(const std::string& command) {
    return "see '" + Trim("npuctl " + command) + " --help'";
  }

  void AddCommand(const Command& command, const std::vector<std::string>& typed) {
    const size_t space = command.name.find(' ');
    CLI::App* parent =
        space == std::string::npos ? &app_ : app_.get_subcommand(command.name.substr(0, space));
    CLI::App* app = parent->add_subcommand(command.name.substr(space + 1), command.summary);
    if (command.run == nullptr) {
      app->require_subcommand(0, 1)->footer("");
      return;
    }
    app->footer("Examples:\n" + command.examples);
    app->preparse_callback([this, &command](size_t) { chosen_ = &command; });
    // Setting up the flags of every command would take longer than running one.
    if (std::count(typed.begin(), typed.end(), app->get_name()) == 0) return;
    AddFlags(*app, command.flags);
    AddFlags(*app, command.is_local ? std::vector{JsonFlag()} : common_flags_);
  }

  // CLI11 compares each new flag with all the others, which shows in a command of milliseconds.
  bool IsNeeded(const Flag& flag) const {
    return !flag.name.starts_with('-') || mentioned_.contains("help") || mentioned_.contains("h") ||
           mentioned_.contains(FoldWord(flag.name)) ||
           (!flag.alias.empty() && mentioned_.contains(FoldWord(flag.alias)));
  }

  void AddFlags(CLI::App& app, const std::vector<Flag>& flags) {
    for (const Flag& flag : flags) {
      const bool is_switch = flag.value_name.empty();
      if (flag.name.starts_with('-')) flag_names_.push_back(flag.name);
      if (is_switch) switches_.insert(flag.name);
      if (!flag.alias.empty()) aliases_[flag.alias] = flag.name;
      if (!IsNeeded(flag)) continue;
      const std::string help = (flag.alias.empty() ? "" : "Or " + flag.alias + ". ") + flag.help;
      CLI::Option* option = is_switch ? app.add_flag(flag.name, flag.help)
                                      : app.add_option(flag.name, help)->take_last();
      option->type_name(flag.value_name)->group(flag.group);
      option->each([this, is_switch, name = flag.name](const std::string& text) {
        const auto on = ParseBool(text);
        if (is_switch && !on.ok()) throw CLI::ValidationError(name + ": " + on.error());
        arguments_.values[name] = !is_switch ? text : *on ? "true" : "false";
      });
    }
  }

  CLI::App app_{"Profiles running PyTorch and MindSpore jobs, through npud.", "npuctl"};
  std::vector<Flag> common_flags_;
  std::set<std::string> mentioned_;  // The typed words, folded.
  std::vector<std::string> flag_names_;
  std::set<std::string> switches_;
  std::map<std::string, std::string> aliases_;
  const Command* chosen_ = nullptr;
  Arguments arguments_;
};

}  // namespace

ExitCode RunCommandLine(const std::vector<Command>& commands,
                        const std::vector<Flag>& connection_flags,
                        const std::vector<std::string>& words) {
  std::vector<std::string> typed = words;
  if (!typed.empty() && typed[0] == "help") {
    typed.erase(typed.begin());
    typed.emplace_back("--help");
  }
  return Parser(commands, connection_flags, typed).Run(typed);
}

}  // namespace npud
