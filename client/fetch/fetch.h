// Brings a capture's files from every host into one folder.
#pragma once

#include "client/connect/fleet.h"

namespace npud {

// Shows progress and errors and, without --json, the result. `report` gets what the folder's
// manifest holds.
ExitCode Fetch(const Arguments& arguments, Fleet& fleet, const std::string& id,
               const std::string& path, Json& report);

}  // namespace npud
