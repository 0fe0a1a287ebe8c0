// How a rank ended.
#pragma once

#include "npud/v1/npud.pb.h"

namespace npud {

// It was asked to end: by Ctrl-C, SIGTERM or SIGHUP, or by its job's shutdown.
bool WasToldToEnd(const v1::Record::Ending& ending);
// It crashed, failed or was killed, or it vanished without Python's shutdown.
bool IsDeath(const v1::Record::Ending& ending);
// What follows "it", as in "was killed by SIGKILL".
std::string DescribeEnding(const v1::Record::Ending& ending);

}  // namespace npud
