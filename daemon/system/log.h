// npud's log. A thread of its own writes it, so a reader that stalls cannot stall the daemon.
#pragma once

namespace npud {

// Points spdlog's default logger to stderr, and makes each line printable. Past 16,384 waiting
// lines, it counts what it drops.
void StartLog(bool verbose);
// Waits, for a second at most, until all has been written. Returns whether it has.
bool FlushLog();

}  // namespace npud
