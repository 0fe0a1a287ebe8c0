// What 'npuctl why' prints.
#pragma once

#include "analysis/why/why.h"
#include "client/base/format.h"

namespace npud {

Json AnswerAsJson(const why::Answer& answer);
Row AnswerLines(const std::vector<why::Answer>& answers);

}  // namespace npud
