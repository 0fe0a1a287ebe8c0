"""npuctl doctor."""

import subprocess
import sys

import test_torch_npu
from harness import eventually


def checks(site, *flags, code=0, python=sys.executable):
    found = site.json("doctor", "--python", python, *flags, code=code)["checks"]
    assert all(
        bool(check["remedy"]) == (check["result"] in ("warning", "failed")) for check in found
    )
    return {check["check"]: f"{check['result']}: {check['detail']}" for check in found}


def test_a_sound_host_passes_and_captures_a_tiny_job(site):
    found = checks(site, "--self-test")
    assert all(
        found[name].startswith("ok")
        for name in ("Python", "frameworks", "shim", "daemon", "variables", "output path")
    )
    assert found["self-test"] == "ok: captured and checked 2 steps on the cpu"
    assert [path.name for path in site.folder.iterdir()] == ["run"]


def test_each_fault_is_named(bare_site):
    site = bare_site
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", site.folder / "empty"], check=True
    )
    (site.folder / "empty/bin/npu-smi").write_text("#!/bin/sh\necho dcmi failed >&2; exit 1\n")
    (site.folder / "empty/bin/npu-smi").chmod(0o755)
    (site.folder / "open").mkdir()
    (site.folder / "open").chmod(0o777)
    site.ctl("certs", "init", "--dir", "certs", "--days", 5)
    site.env.update(
        PATH=f"{site.folder}/empty/bin:{site.env['PATH']}",
        ASCEND_HOME_PATH="/nowhere",
        PROFILING_MODE="false",
    )
    flags = ["--certs-dir", "certs", "--port", 1, "--log-file", "open/x", "--devices", 4096]
    found = checks(site, *flags, python="python3", code=1)
    for name, start in {
        "CANN": "failed: the environment names /nowhere",
        "npu-smi": "failed: dcmi failed",
        "frameworks": "failed",
        "shim": "failed: No module named 'npushim'",
        "daemon": "failed: localhost: cannot connect",
        "certificates": "warning: certs/client.crt expires in ",
        "variables": "warning: PROFILING_MODE",
        "output path": "failed: anyone can write",
        "disk space": "warning",
        "write speed": "warning",
    }.items():
        assert found[name].startswith(start), found[name]


def test_torch_npu_is_imported_to_see_that_it_works(bare_site):
    bare_site.env.update(test_torch_npu.environment(), TORCH_NPU_SOURCE="/nowhere")
    assert checks(bare_site, code=1)["torch_npu"].startswith("failed: ModuleNotFoundError")


def test_pid_says_why_a_process_is_not_listed(bare_site):
    site = bare_site

    def why(pid):
        return site.json("doctor", "--pid", pid, code=None)["checks"][0]["detail"]

    waiting = site.write_job("may_run(0)", "from leash import may_run")
    assert "no such process" in why(2**22 + 1)
    assert "not a Python" in why(site.spawn(["sleep", "300"], env={}).pid)
    assert "without NPUD_ENABLE=1" in why(
        site.launch([sys.executable, waiting], env={"NPUD_ENABLE": None}).pid
    )
    assert "has not imported" in why(site.launch([sys.executable, waiting]).pid)
    job = site.start_job(listed=0)
    assert "no npud is running" in why(job.pid)
    site.start_daemon()
    eventually(lambda: "it is listed, as rank 0" in why(job.pid))
    elsewhere = site.start_job(listed=0, env={"NPUD_RUNTIME_DIR": "/nowhere"})
    assert "it looks for npud in /nowhere" in why(elsewhere.pid)
