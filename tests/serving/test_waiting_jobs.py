"""Roles, idle time and the switch for a host, with jobs that start quickly."""

import os
import subprocess
import sys

import pytest

import traces
from harness import eventually

PRELUDE = "import time, npushim\nfrom leash import iterations"
SERVER = """
    def answer(i):
        with mark(i):
            torch.ones(2) + 1
    for i in iterations():
        answer(i)
"""
# SGLang's names, around nothing.
SGLANG = """
import types, torch
class Scheduler:
    def __init__(self, server_args, port_args): ...
    def run_batch(self, batch):
        return torch.ones(2) + 1
def batch(requests, new_tokens):
    mode = types.SimpleNamespace(is_decode=lambda: new_tokens is None)
    return types.SimpleNamespace(reqs=[0] * requests, forward_mode=mode, decoding_reqs=None,
                                 extend_num_tokens=new_tokens, seq_lens_sum=40)
"""


def test_a_step_function_begins_on_entry_and_the_wait_for_it_is_idle(site):
    job = site.start_job(SERVER, env={"NPUD_STEP_FN": "__main__:answer"}, listed=0)
    job.run(25)
    (rank,) = site.capture(job, "--iterations", 2, run=2)
    traces.assert_iterations(rank["path"], [25, 26])
    eventually(lambda: "It waits for work" in site.json("why")["jobs"][0]["headline"])
    waited_s = site.json("status")["processes"][0]["seconds_since_step"]
    job.run(1)
    (process,) = site.json("top")["processes"]
    assert process["waits_for_work"] and process["last_s"] < waited_s


def test_a_step_function_that_is_a_generator_is_never_called_idle(site):
    source = """
        def stream():
            yield 1
        for i in iterations():
            list(stream())
    """
    job = site.start_job(source, env={"NPUD_STEP_FN": "__main__:stream"}, listed=0)
    job.run(3)
    (process,) = site.processes(1)
    assert (process["step"], process["waits_for_work"]) == (3, False)
    assert "is a generator" in job.output


@pytest.mark.full
def test_a_timed_capture_of_an_idle_job_ends_on_time_or_says_that_it_is_idle(site):
    job = site.start_job(SERVER, env={"NPUD_STEP_FN": "__main__:answer"}, listed=0)
    job.run(3)
    (rank,) = site.json("nputrace", "--duration-ms", 50, "--wait", code=None)["ranks"]
    assert "the job was idle" in f"{rank['error']} {rank['warnings']}"
    assert not site.json("top")["processes"][0]["stalled"]


def test_roles_select_and_are_compared_apart(site):
    source = (
        "npushim.init()\nfor i in iterations():\n    time.sleep(float(PACE))\n    npushim.step()"
    )
    world = {"MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "1", "WORLD_SIZE": "2"}
    for rank, (role, pace) in enumerate([(" Actor ", 0.001), ("critic", 0.03)]):
        env = {**world, "RANK": str(rank), "NPUD_ROLE": role}
        prelude = f"{PRELUDE}\nPACE = {pace}"
        site.start_job(source, prelude=prelude, env=env, listed=rank + 1).run(20)
    assert [each["role"] for each in site.json("status")["processes"]] == ["Actor", "critic"]
    assert [each["rank"] for each in site.json("top", "--role", "CRITIC")["processes"]] == [1]
    assert "MISSING" not in site.ctl("top", "--role", "critic").stdout
    assert [each["role"] for each in site.json("stacks", "--role", "actor")["groups"]] == ["Actor"]
    (answer,) = site.json("why")["jobs"]
    assert {part["role"] for part in answer["roles"]} == {"Actor", "critic"}
    assert not answer["missing_ranks"] and not any(each["ranks"] for each in answer["findings"])
    for command in (["nputrace", "--iterations", 1], ["why"]):
        assert "--role" in site.ctl(*command, "--role", "reward", code=1).stderr
    by_steps = ["nputrace", "--iterations", 1, "--steps-of", "driver"]
    assert "unlike Actor, critic" in site.ctl(*by_steps, code=1).stderr


def test_sglangs_batches_are_steps_with_their_sizes(site):
    folder = site.folder / "sglang/srt/managers"
    folder.mkdir(parents=True)
    (folder / "scheduler.py").write_text(SGLANG)
    source = """
        from types import SimpleNamespace as Names
        from sglang.srt.managers.scheduler import Scheduler, batch
        scheduler = Scheduler(Names(dist_init_addr=None, port=1), Names(instance_id="abc"))
        for i in iterations():
            scheduler.run_batch(batch(0, None))
            scheduler.run_batch(batch(2, None if i else 40))
    """
    job = site.start_job(source)
    (rank,) = site.capture(job, "--iterations", 2, run=2)
    assert (rank["role"], rank["job"].partition("/")[2]) == ("worker", "sglang-abc")
    assert traces.inside_steps(rank["path"], "Batch: ") == {
        0: ["prefill 2 requests, 40 tokens; decode 0 requests, 0 tokens"],
        1: ["prefill 0 requests, 0 tokens; decode 2 requests, 2 tokens"],
    }


def waits_for_a_framework(site, **env):
    source = "import sys; print(any('npushim' in type(each).__module__ for each in sys.meta_path))"
    return (
        subprocess.check_output([sys.executable, "-c", source], env={**site.env, **env})
        == b"True\n"
    )


def test_enable_jobs_needs_no_variable_and_ends_with_the_daemon(bare_site):
    site = bare_site
    site.start_daemon("--enable-jobs")
    site.start_job(env={"NPUD_ENABLE": None})
    assert not waits_for_a_framework(site, NPUD_ENABLE="0")
    (site.runtime_dir / "enable-jobs").unlink()
    eventually(lambda: waits_for_a_framework(site), "the switch to be put back")
    site.daemon.popen.terminate()
    site.daemon.wait()
    assert not waits_for_a_framework(site)
    site.start_daemon("--enable-jobs").kill()
    site.start_daemon()
    assert not waits_for_a_framework(site)


@pytest.mark.parametrize(
    ("folder_owner", "mode", "counts"),
    [(65534, 0o755, True), (65534, 0o775, False), (0, 0o1777, False)],
)
def test_another_users_switch_counts_only_in_a_folder_that_is_theirs_alone(
    bare_site, root, folder_owner, mode, counts
):
    folder = bare_site.runtime_dir
    folder.mkdir()
    (folder / "enable-jobs").touch()
    os.chown(folder / "enable-jobs", 65534, -1)
    os.chown(folder, folder_owner, -1)
    folder.chmod(mode)
    assert waits_for_a_framework(bare_site) == counts
