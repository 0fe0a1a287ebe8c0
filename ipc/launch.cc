#include "ipc/launch.h"

#include <algorithm>
#include <map>

#include "common/base/text.h"

namespace npud::ipc {
namespace {

constexpr size_t kMaxVariableBytes = 256;

// They import a framework, but do not train.
constexpr std::string_view kLaunchers[] = {"torchrun",
                                           "torch.distributed.run",
                                           "torch.distributed.launch",
                                           "torch_npu_run",
                                           "torch_npu.distributed.run",
                                           "accelerate",
                                           "accelerate.commands.launch",
                                           "deepspeed",
                                           "deepspeed.launcher.runner",
                                           "deepspeed.launcher.launch",
                                           "msrun",
                                           "tensorboard"};

struct RankVariables {
  const char* rank;
  const char* size;
  const char* only_with = nullptr;  // A variable that must hold a number, too.
};

// Launchers nest, and the innermost knows best. Kubernetes operators set RANK and WORLD_SIZE for a
// whole pod, and an image or a script may leave RANK_ID set.
constexpr RankVariables kRankVariables[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK"},  // torchrun, deepspeed and accelerate.
    {"MS_NODE_ID", "MS_WORKER_NUM"},       // msrun.
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"RANK_ID", "RANK_SIZE", "RANK_SIZE"},  // A rank table.
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
    {"RANK", "WORLD_SIZE"},
    {"RANK_ID", "MS_WORKER_NUM"},
    {"PMI_RANK", "PMI_SIZE"},
    {"SLURM_PROCID", "WORLD_SIZE"},
    {"VC_TASK_INDEX", "WORLD_SIZE"}};

constexpr const char* kSchedulerVariables[] = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID",
                                               "MINDX_TASK_ID"};

class Variables {
 public:
  explicit Variables(const std::vector<std::string>& entries) {
    for (const std::string_view entry : entries) {
      const size_t equals = entry.find('=');
      if (equals != std::string_view::npos) {
        values_.emplace(entry.substr(0, equals), entry.substr(equals + 1, kMaxVariableBytes));
      }
    }
  }

  std::string Text(std::string_view name) const {
    const auto found = values_.find(name);
    return found != values_.end() ? ValidUtf8(Trim(found->second)) : "";
  }

  std::optional<int64_t> Count(std::string_view name) const {
    const Expected<int64_t> value = ParseInteger(Text(name));
    return value.ok() && *value >= 0 ? std::optional(*value) : std::nullopt;
  }

  // Volcano gives each pod the hosts of every task, as VC_<TASK>_HOSTS.
  std::string FirstVolcanoHost() const {
    for (const auto& [name, value] : values_) {
      if (!name.starts_with("VC_") || !name.ends_with("_HOSTS")) continue;
      if (const auto hosts = SplitList(Text(name)); !hosts.empty()) return hosts.front();
    }
    return "";
  }

 private:
  std::map<std::string_view, std::string_view> values_;
};

std::string RendezvousOf(const Variables& variables) {
  const std::string master = variables.Text("MASTER_ADDR");
  const std::string scheduler = variables.Text("MS_SCHED_HOST");
  if (!scheduler.empty() && (master.empty() || !variables.Text("MS_ROLE").empty())) {
    // MindCluster gives the scheduler's own pod another address for it than the other pods.
    const bool is_in_mindcluster = !variables.Text("MINDX_TASK_ID").empty();
    return (is_in_mindcluster ? "scheduler" : scheduler) + ":" + variables.Text("MS_SCHED_PORT");
  }
  std::string mpi_job;
  for (const char* name : {"OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE"}) {
    if (variables.Count("OMPI_COMM_WORLD_RANK") && mpi_job.empty()) mpi_job = variables.Text(name);
  }
  // A loopback address that no inner launcher has set is an image's default, and tells no job.
  const bool is_inherited = IsLocalRendezvous(master + ":") && !variables.Count("LOCAL_RANK");
  if (!master.empty() && (mpi_job.empty() || !is_inherited)) {
    const std::string run = variables.Text("TORCHELASTIC_RUN_ID");
    return master + ":" + variables.Text("MASTER_PORT") +
           (run.empty() || run == "none" ? "" : "/" + run);
  }
  return mpi_job.empty() ? "" : "mpi-" + mpi_job;
}

std::string ProgramOf(const std::vector<std::string>& command) {
  for (size_t i = 1; i < command.size(); ++i) {
    const std::string& word = command[i];
    if (word == "-c") return word;
    if (word == "-X" || word == "-W") {
      ++i;  // Its value.
    } else if (word.starts_with("-m") && word.size() > 2) {
      return word.substr(2);
    } else if (!word.starts_with('-')) {
      return word.substr(word.rfind('/') + 1);
    }
  }
  return "";
}

}  // namespace

Launch ReadLaunch(const std::vector<std::string>& environment,
                  const std::vector<std::string>& command) {
  const Variables variables(environment);
  Launch launch{.rendezvous = RendezvousOf(variables),
                .program = ValidUtf8(ProgramOf(command).substr(0, kMaxVariableBytes))};
  for (const char* name : kSchedulerVariables) {
    if (launch.scheduler_job.empty()) launch.scheduler_job = variables.Text(name);
  }
  if (launch.scheduler_job.empty()) {
    launch.scheduler_job = variables.FirstVolcanoHost();
    launch.is_namespaced = !launch.scheduler_job.empty();
  }
  // msrun's scheduler runs the job's own script, with RANK_ID=0.
  launch.is_launcher = variables.Text("MS_ROLE") == "MS_SCHED" ||
                       std::count(std::begin(kLaunchers), std::end(kLaunchers), launch.program) > 0;
  if (launch.is_launcher) return launch;
  for (const auto& [rank, size, only_with] : kRankVariables) {
    if (!variables.Count(rank) || (only_with != nullptr && !variables.Count(only_with))) continue;
    launch.rank = variables.Count(rank);
    launch.world_size = variables.Count(size);
    break;
  }
  return launch;
}

bool IsLocalRendezvous(std::string_view rendezvous) {
  constexpr std::string_view kStarts[] = {"127.", "localhost:", "::1:", "0.0.0.0:"};
  return std::any_of(std::begin(kStarts), std::end(kStarts),
                     [&](std::string_view start) { return rendezvous.starts_with(start); });
}

}  // namespace npud::ipc
