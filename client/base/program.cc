#include "client/base/program.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "common/base/unique_fd.h"

namespace npud {
namespace {

constexpr size_t kMaxOutputBytes = 256 << 20;

std::vector<char*> Pointers(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Returns false if the pipes were still open at the deadline.
bool Collect(const UniqueFd (&pipes)[2], std::chrono::steady_clock::time_point deadline,
             ProgramResult& result) {
  pollfd watched[] = {{pipes[0].get(), POLLIN, 0}, {pipes[1].get(), POLLIN, 0}};
  while (watched[0].fd >= 0 || watched[1].fd >= 0) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return false;
    if (poll(watched, 2, static_cast<int>(left.count())) <= 0) continue;
    for (const int i : {0, 1}) {
      if (watched[i].revents == 0) continue;
      char bytes[65536];
      const ssize_t size = read(watched[i].fd, bytes, sizeof bytes);
      std::string& text = i == 0 ? result.out : result.error;
      if (size <= 0) watched[i].fd = -1;
      if (size > 0 && text.size() < kMaxOutputBytes) text.append(bytes, size);
    }
  }
  return true;
}

}  // namespace

std::string GetEnv(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

utsname Uname() {
  utsname system{};
  uname(&system);
  return system;
}

bool WriteAll(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count <= 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

std::string FindProgram(const std::string& name) {
  for (const std::string& folder : SplitList(GetEnv("PATH"), ':')) {
    std::string path = folder + "/" + name;
    struct stat file {};
    if (stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode) && access(path.c_str(), X_OK) == 0)
      return path;
  }
  return "";
}

std::string DefaultPython() { return FindProgram("python3").empty() ? "python" : "python3"; }

absl::StatusOr<pid_t> Spawn(const std::vector<std::string>& words, const Environment& changes,
                            int out, int error) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!changes.contains(std::string(*entry, std::strcspn(*entry, "="))))
      variables.emplace_back(*entry);
  }
  for (const auto& [name, value] : changes) {
    if (!value.empty()) variables.push_back(name + "=" + value);
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (out >= 0) {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, error, STDERR_FILENO);
  }
  // npuctl's own handling of signals is not the program's.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  pid_t pid = 0;
  const int cause = posix_spawnp(&pid, words[0].c_str(), &actions, &attributes,
                                 Pointers(words).data(), Pointers(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (cause == 0) return pid;
  return absl::NotFoundError("cannot run " + words[0] + ": " + std::strerror(cause) +
                             (cause == ENOENT ? "; check the program name and PATH" : ""));
}

std::string ProgramResult::LastLine() const {
  const std::vector<std::string> lines = SplitList(Trim(error).empty() ? out : error, '\n');
  return lines.empty() ? absl::StrCat("it exited with ", code) : lines.back().substr(0, 1000);
}

absl::StatusOr<ProgramResult> RunProgram(const std::vector<std::string>& words,
                                         std::chrono::seconds limit, const Environment& changes) {
  UniqueFd readers[2];
  UniqueFd writers[2];
  for (const int i : {0, 1}) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
      return absl::InternalError(absl::StrCat("cannot make a pipe: ", std::strerror(errno)));
    readers[i].reset(ends[0]);
    writers[i].reset(ends[1]);
  }
  const auto pid = Spawn(words, changes, writers[0].get(), writers[1].get());
  if (!pid.ok()) return pid.status();
  for (UniqueFd& writer : writers) writer.reset();
  ProgramResult result;
  const bool in_time = Collect(readers, std::chrono::steady_clock::now() + limit, result);
  if (!in_time) kill(*pid, SIGKILL);
  int status = 0;
  waitpid(*pid, &status, 0);
  if (!in_time)
    return absl::DeadlineExceededError(
        absl::StrCat(words[0], " did not finish within ", limit.count(), " s"));
  result.code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return result;
}

}  // namespace npud
