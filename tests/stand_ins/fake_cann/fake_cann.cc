#include "tests/stand_ins/fake_cann/fake_cann.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <fstream>
#include <iomanip>
#include <sstream>

namespace fake_cann {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool HasFault(const std::string& name) { return Variable("FAKE_CANN_FAULT") == name; }

void Log(const std::string& call, const std::string& details) {
  const std::string path = Variable("FAKE_CANN_STATE") + "/" + std::to_string(getpid()) + ".calls";
  std::ofstream(path, std::ios::app) << "{\"call\": \"" + call + "\"" + details + "}\n";
}

std::string Member(const std::string& key, const std::string& text) {
  std::ostringstream member;
  member << ", " << std::quoted(key) << ": " << std::quoted(text);
  return member.str();
}

std::string Member(const std::string& key, uint64_t number) {
  return ", \"" + key + "\": " + std::to_string(number);
}

int DriverId(int device) {
  std::istringstream visible(Variable("ASCEND_RT_VISIBLE_DEVICES"));
  std::string item;
  for (int index = 0; std::getline(visible, item, ','); ++index) {
    if (index == device) return std::stoi(item);
  }
  return device;
}

int PhysicalId(int device) {
  int to_skip = DriverId(device);
  for (int number = 0; number < 64; ++number) {
    struct stat node {};
    if (stat(("/dev/davinci" + std::to_string(number)).c_str(), &node) == 0 && to_skip-- == 0) {
      return static_cast<int>(minor(node.st_rdev));
    }
  }
  return DriverId(device);
}

}  // namespace fake_cann
