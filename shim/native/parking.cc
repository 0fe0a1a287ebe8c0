#include "shim/native/parking.h"

#include <link.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <span>

namespace npud::shim {
namespace {

// It is ignored by default, so one that arrives late does no harm.
constexpr int kSignal = SIGURG;
constexpr std::chrono::milliseconds kPatience{100};

// Thread ids. More than one is in use only after a file system has hung.
std::array<std::atomic<pid_t>, 8> running;
std::atomic<uintptr_t> code_begin;
std::atomic<uintptr_t> code_end;

pid_t ThreadId() { return static_cast<pid_t>(syscall(SYS_gettid)); }

bool Replace(pid_t old_id, pid_t new_id) {
  return std::ranges::any_of(running, [&](std::atomic<pid_t>& slot) {
    pid_t expected = old_id;
    return slot.compare_exchange_strong(expected, new_id);
  });
}

void Mask(int how) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, kSignal);
  pthread_sigmask(how, &signals, nullptr);
}

int NoteSegment(dl_phdr_info* library, size_t, void* code) {
  for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    const uintptr_t begin = library->dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD && reinterpret_cast<uintptr_t>(code) - begin < segment.p_memsz) {
      code_begin = begin;
      code_end = begin + segment.p_memsz;
      return 1;
    }
  }
  return 0;
}

void ParkIfSafe(int, siginfo_t*, void* context) {
  const mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
#ifdef __aarch64__
  const uintptr_t address = machine.pc;
#else
  const uintptr_t address = machine.gregs[REG_RIP];
#endif
  if (address < code_begin || address >= code_end || !Replace(ThreadId(), 0)) return;
  while (true) pause();
}

// Returns whether there was any. A forked child finds none.
bool SignalAll() {
  bool has_found = false;
  for (const pid_t id : running) {
    has_found |= id != 0 && syscall(SYS_tgkill, getpid(), id, kSignal) == 0;
  }
  return has_found;
}

}  // namespace

Parkable::Parkable(const void* code) {
  if (code_end == 0) dl_iterate_phdr(NoteSegment, const_cast<void*>(code));
  Mask(SIG_UNBLOCK);
  Replace(0, ThreadId());
}

Parkable::~Parkable() {
  Replace(ThreadId(), 0);
  Mask(SIG_BLOCK);
}

void ParkThreads() {
  if (std::ranges::all_of(running, [](pid_t id) { return id == 0; })) return;
  struct sigaction ours {};
  struct sigaction jobs {};
  ours.sa_sigaction = ParkIfSafe;
  ours.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(kSignal, &ours, &jobs);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (SignalAll() && std::chrono::steady_clock::now() < deadline) usleep(200);
  sigaction(kSignal, &jobs, nullptr);
}

}  // namespace npud::shim
