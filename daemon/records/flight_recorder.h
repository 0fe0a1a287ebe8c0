// Reads the JSON of PyTorch's and torch_npu's flight recorders.
#pragma once

#include "npud/v1/npud.pb.h"

namespace npud {

// Adds each process group's latest collectives, and its oldest pending one, from the memory that
// comes with ipc::Collectives. It adds nothing if that is malformed or too large.
void ReadCollectives(int memory, v1::Record& record);

}  // namespace npud
