// Gives out a capture's files. These block, so they run on the caller's thread.
//
// A file is one that its job handed over; failing that, a regular file at the rank's path that
// belongs to the job's user. A path is the job's claim, so nothing else is opened through it.
#pragma once

#include "common/api/status.h"
#include "daemon/files/held_files.h"

namespace npud {

v1::FileList ListCaptureFiles(const CaptureFiles& capture);
// `send` returns false once the caller has left.
absl::Status SendCaptureFile(const CaptureFiles& capture, const v1::ReadFileRequest& request,
                             const std::function<bool(const v1::FileChunk&)>& send);

}  // namespace npud
