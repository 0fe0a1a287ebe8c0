#include "analysis/analyses/clocks.h"

#include <filesystem>

#include "analysis/analyses/steps.h"
#include "analysis/readers/input.h"

namespace npud::analysis {
namespace {

constexpr size_t kMaxCollectives = 2000;
constexpr double kMinOffsetNs = 1e6;
// Ranks of one host share a clock, so anything less is only a collective that ended unevenly.
constexpr double kMinSameHostOffsetNs = 1e8;
constexpr double kMinDeviations = 5;
// To overrule what is known of the clocks. Without steps, the n-th may not be the same collective.
constexpr size_t kMinMatchesInSteps = 3;

// By the name of each rank's file or folder.
std::map<std::string, Ns> RecordedOffsets(const std::string& folder) {
  std::map<std::string, Ns> offsets;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() != ".manifest") continue;
    const Json manifest = ReadJsonFile(entry.path());
    std::map<std::string, Ns> of_host;
    for (const Json& host : Member(manifest, "hosts")) {
      const double offset = std::clamp(NumberIn(host, "clock_offset_ns"), -1e17, 1e17);
      // Within its error, the hosts' own agreement is the better guess.
      if (Member(host, "clock_offset_ns").is_number())
        of_host[TextIn(host, "host")] =
            std::abs(offset) > NumberIn(host, "clock_error_ns") ? std::llround(offset) : 0;
    }
    for (const Json& rank : Member(manifest, "ranks")) {
      const auto offset = of_host.find(TextIn(rank, "host"));
      if (offset != of_host.end())
        offsets[std::filesystem::path(TextIn(rank, "path")).filename()] = offset->second;
    }
  }
  return offsets;
}

void RefineByCollectives(const RankClock& first, RankClock& rank) {
  std::vector<double> gaps;
  size_t in_steps = 0;
  for (const auto& [key, end] : rank.collective_ends) {
    const auto match = first.collective_ends.find(key);
    if (match == first.collective_ends.end()) continue;
    gaps.push_back(static_cast<double>((end - rank.offset) - (match->second - first.offset)));
    in_steps += static_cast<size_t>(std::get<1>(key) != kNoStep);
  }
  if (gaps.empty() || (rank.basis != "none" && in_steps < kMinMatchesInSteps)) return;
  const double gap = Median(gaps);
  for (double& each : gaps) each = std::abs(each - gap);
  const double least =
      !rank.host.empty() && rank.host == first.host ? kMinSameHostOffsetNs : kMinOffsetNs;
  const bool is_clear = std::abs(gap) > least + kMinDeviations * Median(gaps);
  if (is_clear) rank.offset += std::llround(gap);
  if (is_clear || rank.basis == "none") rank.basis = "collectives";
}

}  // namespace

RankClock::RankClock(const Profile& profile) : path(profile.path), host(profile.host) {
  std::map<std::pair<Name, int32_t>, int> counts;
  for (const Span& span : profile.on_device) {
    const std::string& name = profile.NameOf(span);
    if (span.kind != Kind::kCollective || collective_ends.size() == kMaxCollectives ||
        ContainsAny(name, {"send", "recv", "receive", "broadcast"}))
      continue;
    collective_ends[{name, span.step, counts[{span.name, span.step}]++}] = profile.epoch + span.end;
  }
}

void AlignClocks(const std::vector<RankClock*>& ranks, const std::string& folder) {
  const std::map<std::string, Ns> recorded = RecordedOffsets(folder);
  const RankClock& first = *ranks.front();
  for (RankClock* rank : ranks) {
    if (const auto offset = recorded.find(std::filesystem::path(rank->path).filename());
        offset != recorded.end()) {
      rank->offset = offset->second;
      rank->basis = "fetch";
    } else if (rank == &first || (!rank->host.empty() && rank->host == first.host)) {
      rank->offset = first.offset;
      rank->basis = rank == &first ? "reference" : "same host";
    }
    if (rank != &first) RefineByCollectives(first, *rank);
  }
  for (auto rank = ranks.rbegin(); rank != ranks.rend(); ++rank) (*rank)->offset -= first.offset;
}

}  // namespace npud::analysis
