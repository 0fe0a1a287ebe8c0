// For LD_PRELOAD: a wall clock that one process can set without setting the machine's.
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static _Atomic long offset_s;

void jump(int seconds) { offset_s += seconds; }

int clock_gettime(clockid_t clock, struct timespec* now) {
  const int result = syscall(SYS_clock_gettime, clock, now);
  if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
    now->tv_sec += offset_s;
  return result;
}
