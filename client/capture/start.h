// Arms a capture on every host, on the same steps.
#pragma once

#include "client/shell/command.h"

namespace npud {

// --wait, --fetch, --summary, --require-all and --id.
std::vector<Flag> StartFlags();
// What nputrace does, with its flags.
ExitCode StartCapture(const Arguments& arguments);

}  // namespace npud
