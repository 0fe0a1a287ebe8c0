// With LD_PRELOAD, makes a process believe that its host has 192 cores.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

int get_nprocs(void) { return 192; }

long sysconf(int name) {
  if (name == _SC_NPROCESSORS_CONF || name == _SC_NPROCESSORS_ONLN) return get_nprocs();
  return ((long (*)(int))dlsym(RTLD_NEXT, "sysconf"))(name);
}
