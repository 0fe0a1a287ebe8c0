#include "client/connect/schedulers.h"

#include <nlohmann/json.hpp>
#include <set>

#include "client/base/program.h"

namespace npud {
namespace {

constexpr std::chrono::seconds kSchedulerLimit{30};

// Nodes that share an address share a daemon.
absl::StatusOr<Placement> WithNodes(Placement placement,
                                    const std::map<std::string, std::string>& address_of_node,
                                    int port) {
  std::set<std::string> seen;
  for (const auto& [node, address] : address_of_node) {
    const auto parsed = ParseHosts(address.empty() ? node : address, port);
    if (!parsed.ok())
      return absl::NotFoundError("the scheduler's answer: " + ErrorText(parsed.status()));
    if (seen.insert(parsed->front().host).second)
      placement.hosts.push_back({parsed->front().host, port, node});
  }
  return placement;
}

std::string TextAt(const nlohmann::json& object, const char* pointer) {
  const nlohmann::json::json_pointer path(pointer);
  return object.contains(path) && object[path].is_string() ? object[path].get<std::string>() : "";
}

}  // namespace

absl::StatusOr<std::string> AskScheduler(const std::vector<std::string>& words) {
  // These would filter what Slurm's commands list.
  const Environment unfiltered = {{"SQUEUE_USERS", ""},
                                  {"SQUEUE_STATES", ""},
                                  {"SQUEUE_PARTITION", ""},
                                  {"SQUEUE_ACCOUNT", ""},
                                  {"SINFO_PARTITION", ""}};
  const auto result = RunProgram(words, kSchedulerLimit, unfiltered);
  if (!result.ok()) return result.status();
  if (result->code != 0) return absl::NotFoundError(words[0] + " says: " + result->LastLine());
  return result->out;
}

absl::StatusOr<Placement> AskSlurm(const std::string& job, int port, const Scheduler& ask) {
  const std::string id = Trim(job);
  if (id.empty() || id.find_first_not_of("0123456789_+") != std::string::npos) {
    return Invalid(IsNot(id, "a job id, such as 4242 or 4242_7").text, "--slurm-job");
  }
  const auto listed = ask({"squeue", "--noheader", "--jobs=" + id, "--format=%A|%T|%N"});
  if (!listed.ok()) return absl::NotFoundError("--slurm-job: " + ErrorText(listed.status()));
  const std::vector<std::string> lines = SplitList(*listed, '\n');
  if (lines.empty())
    return absl::NotFoundError("Slurm job " + id + " has ended, or never was; see 'squeue'");
  if (lines.size() > 1) {
    return Invalid(id + " stands for several jobs; name one of them as 'squeue' does",
                   "--slurm-job");
  }
  std::vector<std::string> fields = SplitList(lines[0], '|');
  fields.resize(3);
  const auto number = ParseInteger(fields[0]);
  const auto nodes = ParseHosts(fields[2], port);
  if (!number.ok() || !nodes.ok()) {
    return absl::NotFoundError("Slurm job " + id + " is " + Lower(fields[1]) +
                               " and has no nodes; try again when it runs");
  }
  std::map<std::string, std::string> address_of_node;
  for (const Endpoint& node : *nodes) address_of_node[node.host];
  // Where sinfo is withheld, the nodes' names have to do.
  const auto addresses =
      ask({"sinfo", "--noheader", "--Node", "--nodes=" + fields[2], "--format=%N|%o"});
  for (const std::string& line : SplitList(addresses.value_or(""), '\n')) {
    const std::vector<std::string> pair = SplitList(Lower(line), '|');
    if (pair.size() == 2 && address_of_node.contains(pair[0])) address_of_node[pair[0]] = pair[1];
  }
  Placement placement;
  placement.scope.set_job_id(*number);
  return WithNodes(std::move(placement), address_of_node, port);
}

absl::StatusOr<Placement> AskKubernetes(const std::string& labels, const std::string& name_space,
                                        int port, const Scheduler& ask) {
  if (Trim(labels).empty()) return Invalid("give labels, such as job-name=train", "--k8s-selector");
  std::vector<std::string> words = {"kubectl", "get", "pods", "--selector=" + Trim(labels),
                                    "--output=json"};
  if (!name_space.empty()) words.push_back("--namespace=" + Trim(name_space));
  const auto listed = ask(words);
  if (!listed.ok()) return absl::NotFoundError("--k8s-selector: " + ErrorText(listed.status()));
  const auto list = nlohmann::json::parse(*listed, nullptr, false);
  if (!list.contains("items"))
    return absl::NotFoundError("--k8s-selector: kubectl did not print a list of pods");
  Placement placement;
  std::map<std::string, std::string> address_of_node;
  for (const nlohmann::json& pod : list["items"]) {
    const std::string node = TextAt(pod, "/spec/nodeName");
    const std::string phase = TextAt(pod, "/status/phase");
    if (node.empty() || phase == "Succeeded" || phase == "Failed") continue;
    if (address_of_node[node].empty()) address_of_node[node] = TextAt(pod, "/status/hostIP");
    placement.scope.add_pod_uids(TextAt(pod, "/metadata/uid"));
  }
  if (address_of_node.empty()) {
    return absl::NotFoundError("no pod with the labels " + labels +
                               " is on a node; check them, and --k8s-namespace");
  }
  return WithNodes(std::move(placement), address_of_node, port);
}

absl::StatusOr<Placement> AskRay(const std::string& address, int port, const Scheduler& ask) {
  if (Trim(address).empty())
    return Invalid("give an address, such as auto or http://head:8265", "--ray-address");
  // The limit is the highest that Ray takes. Its default is 100.
  const auto listed = ask({"ray", "list", "nodes", "--address=" + Trim(address),
                           "--filter=state=ALIVE", "--limit=10000", "--format=json"});
  if (!listed.ok()) {
    return absl::NotFoundError("--ray-address: " + ErrorText(listed.status()) +
                               "; this needs ray[default], and the cluster's dashboard");
  }
  std::map<std::string, std::string> address_of_node;
  const auto nodes = nlohmann::json::parse(*listed, nullptr, false);
  for (const nlohmann::json& node : nodes) {
    if (const std::string ip = TextAt(node, "/node_ip"); !ip.empty()) address_of_node[ip] = ip;
  }
  if (address_of_node.empty())
    return absl::NotFoundError("--ray-address: ray did not print a list of nodes");
  return WithNodes({}, address_of_node, port);
}

}  // namespace npud
