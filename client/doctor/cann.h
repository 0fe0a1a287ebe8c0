// The CANN installation that the environment names.
#pragma once

#include <string>

namespace npud {

// Each is "" where it is not known.
std::string CannHome();
std::string CannVersion();
std::string DriverVersion();

}  // namespace npud
