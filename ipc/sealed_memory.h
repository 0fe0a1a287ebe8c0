// Memory that a job shares with npud. Its size is sealed, so reading it can neither fault nor
// block.
#pragma once

#include <cstddef>

#include "common/base/unique_fd.h"

namespace npud::ipc {

// Empty on failure. `name` shows in /proc.
UniqueFd CreateSealedMemory(const char* name, size_t bytes);

// Whether `fd` is such memory, of at least `bytes`.
bool IsSealedMemory(int fd, size_t bytes);

}  // namespace npud::ipc
