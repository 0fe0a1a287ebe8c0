// gRPC starts a thread for each core, up to 32, and has no setting for that. Ascend hosts have
// hundreds of cores, and npuctl gives those threads almost no work. So the linker sends gRPC's two
// questions about cores here. They have to agree, since one is an index into arrays of the other's
// size.
#include <algorithm>

extern "C" {

unsigned __real_gpr_cpu_num_cores();
unsigned __real_gpr_cpu_current_cpu();

unsigned __wrap_gpr_cpu_num_cores() { return std::min(__real_gpr_cpu_num_cores(), 2U); }
unsigned __wrap_gpr_cpu_current_cpu() {
  return __real_gpr_cpu_current_cpu() % __wrap_gpr_cpu_num_cores();
}
}
