"""Each rank knows its number and its job, whatever has launched it."""

import json
import sys

import pytest

from harness import free_port
from packages import debian_programs, python_with
from two_hosts import on_all

STEPPING = """
    import npushim
    for i in iterations():
        npushim.step()
"""
LIGHT = "import os\nfrom leash import iterations"


def start_ranks(site, variables, source=STEPPING, prelude=LIGHT, **options):
    """One process for each set of variables, each below a parent of its own, as on other hosts."""
    places = [site.neighbour(f"rank{len(site._neighbours)}") for _ in variables]
    for place, env in zip(places, variables):
        place.env.update(env, NPUD_RUNTIME_DIR=str(site.runtime_dir))
    wrapper = [*options.pop("wrapper", ()), "sh", "-c", '"$@"; exit', "-"]
    jobs = on_all(
        places, lambda p: p.start_job(source, prelude=prelude, listed=0, wrapper=wrapper, **options)
    )
    on_all(jobs, lambda job: job.run(1))
    return jobs


def ranks_by_job(site, count):
    found = {}
    for process in site.processes(count):
        found.setdefault(process["job"], []).append((process["rank"], process["world_size"]))
    return list(found.values())


BOTH = [(0, 2), (1, 2)]


def test_ranks_that_meet_without_master_addr_as_in_vllm(site):
    source = """
        torch.distributed.init_process_group(
            "gloo", os.environ["MEET"], rank=int(os.environ["PLACE"]), world_size=2)
        for i in iterations():
            __import__("npushim").step()
    """
    for meeting in (f"tcp://127.0.0.1:{free_port()}", f"file://{site.folder}/store"):
        variables = [{"MEET": meeting, "PLACE": str(rank)} for rank in (0, 1)]
        start_ranks(site, variables, source, "from torch_job import *")
    assert ranks_by_job(site, 4) == [BOTH, BOTH]


@pytest.mark.full
def test_a_rank_table_is_known_by_its_content_however_it_was_saved(site):
    for job, address in enumerate(["10.0.0.1", "10.0.0.2"]):
        devices = [{"device_id": str(n), "rank_id": str(n)} for n in (0, 1)]
        text = json.dumps({"server_list": [{"server_id": address, "device": devices}]}, indent=1)
        saved = [text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig")]
        for rank in (0, 1):
            (site.folder / f"hccl{job}{rank}.json").write_bytes(saved[rank])
        variables = [
            {
                "RANK_TABLE_FILE": str(site.folder / f"hccl{job}{rank}.json"),
                "RANK_ID": str(rank),
                "RANK_SIZE": "2",
                "RANK": "0",
                "WORLD_SIZE": "1",
            }
            for rank in (0, 1)
        ]
        start_ranks(site, variables)
    assert ranks_by_job(site, 4) == [BOTH, BOTH]


@pytest.mark.full
def test_volcano_jobs_of_one_name_in_two_namespaces(site, root):
    pod = {"VC_WORKER_HOSTS": "train-worker-0.train,train-worker-1.train", "WORLD_SIZE": "2"}
    folder = "/var/run/secrets/kubernetes.io/serviceaccount"
    for namespace in ("team-a", "team-b"):
        script = f'mount -t tmpfs tmpfs /run; mkdir -p {folder}; echo {namespace} >{folder}/namespace; exec "$@"'
        wrapper = ["unshare", "-m", "sh", "-ec", script, "-"]
        start_ranks(site, [{**pod, "RANK": rank} for rank in "01"], wrapper=wrapper)
    assert ranks_by_job(site, 4) == [BOTH, BOTH]
    assert site.processes(4)[0]["job"] == "root/team-a/train-worker-0.train"


@pytest.mark.full
def test_mpirun_inside_a_pod_that_has_a_rank_of_its_own(site):
    if not debian_programs(["mpirun.openmpi"], ["openmpi-bin"]):
        pytest.skip("needs Open MPI")
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", 2]
    command = [
        *mpirun,
        "sh",
        "-c",
        '"$@"; exit',
        "-",
        sys.executable,
        site.write_job(STEPPING, LIGHT),
    ]
    for _ in range(2):
        site.launch(command, ranks=2, env={"RANK": "7", "WORLD_SIZE": "8"}).run(1)
    assert ranks_by_job(site, 4) == [BOTH, BOTH]


@pytest.mark.full
def test_the_deepspeed_launcher(site):
    python = python_with("frameworks", "transformers", "accelerate", "lightning", "deepspeed")
    launcher = [python, python.parent / "deepspeed", "--num_gpus", 2, "--master_port", free_port()]
    env = {"DS_ACCELERATOR": "cpu", "NPUD_STEP_FN": "__main__:step"}
    source = "def step(): pass\nfor i in iterations(): step()"
    job = site.launch([*launcher, site.write_job(source)], ranks=2, env=env)
    job.run(1)
    assert ranks_by_job(site, 2) == [BOTH]
    job.finish()


@pytest.mark.full
def test_msrun_whose_scheduler_runs_the_script_too(site):
    python = python_with("mindspore", "mindspore", "numpy<2")
    source = """
        import mindspore as ms
        ms.set_device("CPU")
        ms.nn.SGD(ms.nn.Dense(2, 2).trainable_params())
        for i in iterations():
            pass
    """
    flags = [
        "--worker_num=2",
        "--local_worker_num=2",
        f"--master_port={free_port()}",
        "--join=True",
    ]
    env = {"PATH": f"{python.parent}:{site.env['PATH']}", "RANK": "7"}
    command = [python, python.parent / "msrun", *flags, site.write_job(source, LIGHT)]
    site.launch(command, ranks=3, env=env)
    site.processes(4, "--all")
    assert ranks_by_job(site, 2) == [BOTH]
