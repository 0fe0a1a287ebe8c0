// Every option, with its kind, limits, default and help.
#pragma once

#include "common/request/option_set.h"

namespace npud::request {

// One for each field of TraceOptions, Selector and MonitorOptions.
const Table& TraceTable();
const Table& SelectorTable();
const Table& MonitorTable();
// Several windows, for captures that a job takes by itself.
const Table& ScheduleTable();

}  // namespace npud::request
