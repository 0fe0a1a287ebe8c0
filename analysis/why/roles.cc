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

bool IsDeathFinding(const Finding& finding) { return finding.cause == Cause::kRankDied; }

// A role that only waited for another is not at fault, once that one's fault is known. Only a
// death or a hang explains a death.
void DropWaits(std::vector<Answer>& parts) {
  bool has_own_fault = false;
  bool has_own_stop = false;
  for (const Answer& part : parts) {
    for (const Finding& finding : part.findings) {
      has_own_fault = has_own_fault || !finding.is_wait_for_process;
      has_own_stop = has_own_stop || (!finding.is_wait_for_process && finding.has_stopped_the_job);
    }
  }
  const auto is_explained = [&](const Finding& finding) {
    return finding.is_wait_for_process && (IsDeathFinding(finding) ? has_own_stop : has_own_fault);
  };
  for (Answer& part : parts) {
    if (std::erase_if(part.findings, is_explained) > 0)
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
                                       ", and none of them is worse."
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
    // A hang goes on now. Of deaths, the first has usually caused the others.
    return std::tuple(each.has_stopped_the_job, each.has_stopped_the_job && !IsDeathFinding(each),
                      IsDeathFinding(each) ? each.began_s_ago : each.lost_s);
  });
  whole.ranks.assign(ranks.begin(), ranks.end());
  whole.missing_ranks.assign(missing.begin(), missing.end());
  whole.parts = std::move(parts);
  return whole;
}

}  // namespace npud::why
