// A CANN with no NPU behind it, on which the whole torch_npu wheel runs. Device memory is host
// memory, and kernels compute nothing. tests/helpers/ascend.py lays it out as an installation.
//
// FAKE_CANN_STATE names a folder that stands for the host's driver: processes that share it share
// their NPUs. Each process appends its calls to <pid>.calls there, as JSON lines.
// FAKE_CANN_FAULT names what goes wrong, and is read anew at each call.
#pragma once

#include <cstdint>
#include <string>

namespace fake_cann {

constexpr int kInvalidParameter = 100000;
constexpr int kNoContext = 107002;
constexpr int kDeviceError = 507015;

std::string Variable(const char* name);
bool HasFault(const std::string& name);
// `details` is empty, or JSON members with a comma before each.
void Log(const std::string& call, const std::string& details = "");
std::string Member(const std::string& key, const std::string& text);
std::string Member(const std::string& key, uint64_t number);

// The driver's number for a device of this process. A container's /dev/davinciN are its devices.
int DriverId(int device);
int PhysicalId(int device);

// What the runtime tells the profiler.
void OnApiCall(const std::string& name);
void OnTask(const std::string& name);

}  // namespace fake_cann
