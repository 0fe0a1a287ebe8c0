#include "ipc/launch.h"

#include <gtest/gtest.h>

#include "common/base/text.h"

namespace npud::ipc {
namespace {

Launch Read(const std::string& variables, const std::string& command = "python train.py") {
  return ReadLaunch(SplitList(variables, ' '), SplitList(command, ' '));
}

TEST(Launch, TheInnermostLauncherGivesTheRankAndTheSize) {
  const std::string pod = "RANK=1 WORLD_SIZE=2 LOCAL_RANK=0,1,2,3 ";
  for (const std::string& variables : std::vector<std::string>{
           "RANK=5 WORLD_SIZE=8",
           "RANK=5 WORLD_SIZE=8 RANK_ID=0",
           "RANK=5 WORLD_SIZE=8 SLURM_PROCID=1 PMI_RANK=1 PMI_SIZE=2",
           "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2",
           "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 RANK_ID=0 RANK_SIZE=1",
           pod + "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8",
           pod + "PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1",
           pod + "RANK_ID=5 RANK_SIZE=8",
           pod + "MS_ROLE=MS_WORKER MS_NODE_ID=5 MS_WORKER_NUM=8 RANK_ID=0 RANK_SIZE=1",
           "VC_TASK_INDEX=5 WORLD_SIZE=8",
           "RANK_ID=5 MS_WORKER_NUM=8 MS_NODE_ID=worker-a",
           "RANK= RANK_ID=5\r RANK_SIZE=8",
       }) {
    EXPECT_EQ(Read(variables).rank, 5) << variables;
    EXPECT_EQ(Read(variables).world_size, 8) << variables;
  }
  EXPECT_EQ(Read("RANK=-1 WORLD_SIZE=8").rank, std::nullopt);
}

TEST(Launch, RanksOfOneJobHaveOneRendezvous) {
  EXPECT_EQ(Read("MASTER_ADDR=a MASTER_PORT=1 TORCHELASTIC_RUN_ID=none").rendezvous, "a:1");
  EXPECT_EQ(Read("MASTER_ADDR=a MASTER_PORT=1 TORCHELASTIC_RUN_ID=x").rendezvous, "a:1/x");
  EXPECT_EQ(
      Read("MASTER_ADDR=localhost MS_ROLE=MS_WORKER MS_SCHED_HOST=b MS_SCHED_PORT=2").rendezvous,
      "b:2");
  EXPECT_EQ(Read("MINDX_TASK_ID=u MS_SCHED_HOST=pod MS_SCHED_PORT=2").rendezvous,
            Read("MINDX_TASK_ID=u MS_SCHED_HOST=service MS_SCHED_PORT=2").rendezvous);
  EXPECT_EQ(Read("OMPI_COMM_WORLD_RANK=3 PMIX_NAMESPACE=77").rendezvous, "mpi-77");
  EXPECT_EQ(Read("OMPI_COMM_WORLD_RANK=3 PMIX_NAMESPACE=77 MASTER_ADDR=localhost").rendezvous,
            "mpi-77");
  EXPECT_EQ(Read("SLURM_JOB_ID=4 PMIX_NAMESPACE=slurm.pmix.4.0").rendezvous, "");
  EXPECT_EQ(Read("VC_WORKER_HOSTS=j-worker-0.j,j-worker-1.j VC_WORKER_NUM=2").scheduler_job,
            "j-worker-0.j");
}

TEST(Launch, LaunchersAreKnownHoweverPythonIsCalled) {
  for (const char* command :
       {"python /usr/bin/torchrun train.py", "python -u -m torch.distributed.run train.py",
        "python -X faulthandler -W ignore -mdeepspeed.launcher.launch train.py", "python msrun"}) {
    EXPECT_TRUE(Read("", command).is_launcher) << command;
  }
  EXPECT_FALSE(Read("", "python train.py --launcher torchrun").is_launcher);
  EXPECT_FALSE(Read("", "python -c torchrun").is_launcher);
  const Launch scheduler = Read("MS_ROLE=MS_SCHED RANK_ID=0");
  EXPECT_TRUE(scheduler.is_launcher);
  EXPECT_EQ(scheduler.rank, std::nullopt);
}

}  // namespace
}  // namespace npud::ipc
