// Finds the steps that were slower than usual, from their lengths alone. Lengths are exact, so the
// samples are needed only to explain what is found here.
#pragma once

#include <algorithm>
#include <iterator>

#include "analysis/why/run.h"

namespace npud::why {

// A step, or several that no rank has recorded apart.
struct Cell {
  StepRange steps;
  double mean_s = 0;     // For each step, over the ranks.
  double longest_s = 0;  // Likewise.
  bool is_recent = false;

  double count() const { return static_cast<double>(steps.end - steps.first); }
};
using Cells = std::vector<Cell>;

// The steps that all of `ranks` have, without the job's warm-up and without captures.
Cells CommonSteps(const std::vector<const Rank*>& ranks, double last_s);
StepSet StepsOf(std::span<const Cell> cells);
double MedianStep(std::span<const Cell> cells);
double WallOf(std::span<const Cell> cells);
bool Contains(const StepSet& steps, const Cell& cell);

Cells Filter(std::span<const Cell> cells, auto is_wanted) {
  Cells wanted;
  std::ranges::copy_if(cells, std::back_inserter(wanted), is_wanted);
  return wanted;
}

// Steps in a row that are slower on average than those before them.
struct Shift {
  size_t first = 0;  // These two are indexes of cells.
  size_t end = 0;
  bool is_from_start = false;     // So it is compared with the steps after it.
  bool is_unprecedented = false;  // Such a pace has not come and gone before.
};
// The clearest one that reaches into the recent steps.
std::optional<Shift> FindShift(const Cells& cells);

}  // namespace npud::why
