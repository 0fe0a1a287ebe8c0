#include "analysis/why/roles.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/api/wording.h"

namespace npud::why {
namespace {

// The lower, the more it matters.
int UrgencyOf(const Answer& part) {
  constexpr JobState kOrder[] = {JobState::kHung, JobState::kSlow, JobState::kHealthy,
                                 JobState::kIdle, JobState::kEnded};
  const bool has_died = part.state == JobState::kEnded && !part.findings.empty();
  return has_died ? -1 : static_cast<int>(std::ranges::find(kOrder, part.state) - kOrder);
}

// A role that only waited for another is not at fault, once that one's fault is known.
void DropWaits(std::vector<Answer>& parts) {
  const auto has_own_fault = [](const Answer& part) {
    return !std::ranges::all_of(part.findings, &Finding::is_wait_for_process);
  };
  if (std::ranges::none_of(parts, has_own_fault)) return;
  for (Answer& part : parts) {
    if (std::erase_if(part.findings, std::mem_fn(&Finding::is_wait_for_process)) > 0)
      part.headline += " It has waited for the job's other processes.";
  }
}

}  // namespace

Answer JoinParts(std::vector<Answer> parts) {
  DropWaits(parts);
  std::ranges::stable_sort(parts, {}, [](const Answer& part) {
    return std::pair(UrgencyOf(part), part.findings.empty());
  });
  std::map<std::string, int64_t> groups_of_role;
  for (const Answer& part : parts) ++groups_of_role[part.role];
  const auto running = std::ranges::find_if(
      parts, [](const Answer& part) { return part.state != JobState::kEnded; });

  Answer whole{.job = parts[0].job,
               .state = running != parts.end() ? running->state : JobState::kEnded};
  if (running != parts.end() && UrgencyOf(parts[0]) < 0 && whole.state != JobState::kHung)
    whole.state = JobState::kSlow;
  whole.heat_map = std::move(parts[0].heat_map);
  whole.flames = std::move(parts[0].flames);
  std::set<std::string> described;
  std::set<int64_t> ranks;
  std::set<int64_t> missing;
  for (Answer& part : parts) {
    const int64_t groups = groups_of_role[part.role];
    const std::string role = part.role.empty() ? "(no role)" : part.role;
    const std::string name = absl::StrCat(role, groups > 1 ? " (" + part.group + "): " : ": ");
    // Of a role's groups, the first has the most to say.
    if (described.insert(part.role).second) {
      absl::StrAppend(&whole.headline, whole.headline.empty() ? "" : "\n", name, part.headline,
                      groups > 1 ? " The role has " + Counted(groups - 1, "more group") +
                                       ", of which none is worse."
                                 : "");
      for (const std::string& note : part.notes) whole.notes.push_back(name + note);
    } else if (!part.missing_ranks.empty()) {
      absl::StrAppend(&whole.headline, "\n", name, part.headline);
    }
    for (Finding& finding : std::exchange(part.findings, {})) {
      finding.summary.insert(0, name);
      finding.role = part.role;
      finding.group = part.group;
      whole.findings.push_back(std::move(finding));
    }
    ranks.insert(part.ranks.begin(), part.ranks.end());
    missing.insert(part.missing_ranks.begin(), part.missing_ranks.end());
  }
  std::ranges::stable_sort(whole.findings, std::greater(), [](const Finding& each) {
    return std::pair(each.has_stopped_the_job, each.lost_s);
  });
  whole.ranks.assign(ranks.begin(), ranks.end());
  whole.missing_ranks.assign(missing.begin(), missing.end());
  whole.parts = std::move(parts);
  return whole;
}

}  // namespace npud::why
