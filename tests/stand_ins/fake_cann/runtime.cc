// Devices, memory, streams and markers. Functions that only have to exist are not here:
// tests/helpers/ascend.py makes them from each wheel's own list.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "tests/stand_ins/fake_cann/fake_cann.h"

using namespace fake_cann;

namespace {

constexpr int kDeviceCount = 8;
constexpr size_t kAlignment = 4096;

thread_local int current_device = -1;
char contexts[kDeviceCount];

int NewHandle(void** handle) {
  static std::atomic<uintptr_t> last = 0x1000;
  *handle = reinterpret_cast<void*>(last += 8);
  return 0;
}

int Allocate(void** address, size_t size) {
  if (posix_memalign(address, kAlignment, size) != 0) return kInvalidParameter;
  std::memset(*address, 0, size);
  return 0;
}

int Release(void* address) {
  std::free(address);
  return 0;
}

}  // namespace

extern "C" {

// Every generated aclnn operator calls this.
int FakeCannLaunch(const char* name) {
  OnApiCall(name);
  OnTask(name);
  return 0;
}

// The way of older wheels.
int aclopCompileAndExecute(const char* name) { return FakeCannLaunch(name); }
int aclopCompileAndExecuteV2(const char* name) { return FakeCannLaunch(name); }

int aclInit(const char*) {
  Log("aclInit");
  return 0;
}

const char* aclGetRecentErrMsg() { return ""; }
const char* aclrtGetSocName() { return "Ascend910B3"; }

int aclsysGetCANNVersion(int, char* version) {
  std::strcpy(version, "8.5.0");
  return 0;
}

int aclrtGetDeviceCount(uint32_t* count) {
  const std::string visible = Variable("ASCEND_RT_VISIBLE_DEVICES");
  *count = visible.empty() ? kDeviceCount : 1 + std::count(visible.begin(), visible.end(), ',');
  return 0;
}

int aclrtSetDevice(int device) {
  if (device < 0 || device >= kDeviceCount) return kInvalidParameter;
  Log("aclrtSetDevice", Member("device", device));
  current_device = device;
  return 0;
}

int aclrtGetDevice(int* device) {
  if (current_device < 0) return kNoContext;
  *device = current_device;
  return 0;
}

int aclrtGetCurrentContext(void** context) {
  if (current_device < 0) return kNoContext;
  *context = &contexts[current_device];
  return 0;
}

int aclrtSetCurrentContext(char* context) {
  if (context != nullptr) current_device = static_cast<int>(context - contexts);
  return 0;
}

int aclrtSynchronizeDevice() {
  Log("aclrtSynchronizeDevice");
  OnApiCall("aclrtSynchronizeDevice");
  return HasFault("synchronize") ? kDeviceError : 0;
}

int aclrtCreateStream(void** stream) { return NewHandle(stream); }
int aclrtCreateStreamWithConfig(void** stream, uint32_t, uint32_t) { return NewHandle(stream); }
int aclrtCreateEventWithFlag(void** event, uint32_t) { return NewHandle(event); }
int aclrtCreateEventExWithFlag(void** event, uint32_t) { return NewHandle(event); }

int aclrtQueryEventStatus(void*, int* status) {
  *status = 1;  // Complete.
  return 0;
}

int aclmdlRICaptureGetInfo(void*, int* status, void**) {
  *status = HasFault("capturing a graph") ? 1 : 0;
  return 0;
}

int aclrtGetMemInfo(int, size_t* free, size_t* total) {
  *free = *total = size_t{64} << 30;
  return 0;
}

int aclrtMalloc(void** address, size_t size, int) { return Allocate(address, size); }
int aclrtMallocAlign32(void** address, size_t size, int) { return Allocate(address, size); }
int aclrtMallocHost(void** address, size_t size) { return Allocate(address, size); }
int aclrtFree(void* address) { return Release(address); }
int aclrtFreeHost(void* address) { return Release(address); }

int aclrtMemcpy(void* to, size_t, const void* from, size_t size, int) {
  std::memmove(to, from, size);
  return 0;
}

int aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size, int kind, void*) {
  return aclrtMemcpy(to, room, from, size, kind);
}

uint64_t mstxRangeStartA(const char* message, void*) {
  Log("mstxRangeStart", Member("message", message));
  return reinterpret_cast<uint64_t>(strdup(message));
}

void mstxRangeEnd(char* message) {
  Log("mstxRangeEnd", Member("message", message));
  std::free(message);
}

const char* mstxDomainCreateA(const char* name) { return strdup(name); }

void mstxDomainMarkA(const char* domain, const char*, void*) {
  Log("mstxDomainMark", Member("domain", domain));
}

}  // extern "C"
