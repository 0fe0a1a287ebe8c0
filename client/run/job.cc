#include "client/run/job.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "client/shell/output.h"

namespace npud {

absl::StatusOr<std::vector<std::string>> CommandFor(std::vector<std::string> words) {
  constexpr size_t kMaxFirstLineBytes = 256;
  std::string& program = words[0];
  const bool is_python = Lower(program).ends_with(".py");
  if (!is_python && !Lower(program).ends_with(".sh")) return words;
  std::ifstream script(program);
  if (!script) {
    if (!FindProgram(program).empty()) return words;
    return Invalid("cannot read " + program + ": " + std::strerror(errno));
  }
  if (program.find('/') == std::string::npos) program = "./" + program;
  std::string head(kMaxFirstLineBytes, '\0');
  script.read(head.data(), kMaxFirstLineBytes);
  const std::string first_line = head.substr(0, head.find('\n'));
  // The kernel would take a carriage return for part of the interpreter's name.
  const bool starts_itself = first_line.starts_with("#!") && !first_line.ends_with('\r') &&
                             access(program.c_str(), X_OK) == 0;
  if (!is_python && first_line.ends_with('\r')) {
    PrintWarning(program +
                 " has Windows line endings, which bash treats as part of each command; convert it "
                 "with dos2unix");
  }
  if (!starts_itself) words.insert(words.begin(), is_python ? DefaultPython() : "bash");
  return words;
}

absl::StatusOr<JobEnd> RunJob(const std::vector<std::string>& words, const Environment& changes) {
  sigset_t signals;
  sigset_t before;
  sigemptyset(&signals);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})
    sigaddset(&signals, number);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &signals, &before);
  const auto pid = Spawn(words, changes);
  int status = 0;
  while (pid.ok() && waitpid(*pid, &status, WNOHANG) == 0) {
    siginfo_t sent{};
    const int number = sigwaitinfo(&signals, &sent);
    if (number > 0 && number != SIGCHLD && sent.si_code != SI_KERNEL && sent.si_pid != *pid)
      kill(*pid, number);
  }
  // One that came as the job ended must not cut the report short.
  const timespec at_once{};
  while (sigtimedwait(&signals, nullptr, &at_once) > 0) {
  }
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (!pid.ok()) return pid.status();
  return WIFSIGNALED(status) ? JobEnd{128 + WTERMSIG(status), WTERMSIG(status)}
                             : JobEnd{WEXITSTATUS(status)};
}

ExitCode ExitLike(const JobEnd& end) {
  if (end.signal != 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    std::fflush(nullptr);
    std::signal(end.signal, SIG_DFL);
    std::raise(end.signal);
  }
  return static_cast<ExitCode>(end.code);
}

std::string NearestExisting(const std::string& folder) {
  std::error_code error;
  std::filesystem::path path = std::filesystem::absolute(folder, error);
  while (path.has_relative_path() && !std::filesystem::exists(path, error))
    path = path.parent_path();
  return path;
}

absl::Status CheckWritable(const std::string& folder) {
  const std::string nearest = NearestExisting(folder);
  if (access((nearest + "/.").c_str(), W_OK | X_OK) == 0) return absl::OkStatus();
  return absl::PermissionDeniedError("cannot write to " + nearest + ": " + std::strerror(errno));
}

}  // namespace npud
