"""npuctl doctor."""

import fcntl
import json
import os
import subprocess
import sys

import pytest

from ascend import LIBRARY, STAND_INS, VERSIONS, Stack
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


def test_the_rules_for_user_and_umask_apply_only_to_ascend(bare_site):
    def results():
        doctor = ["doctor", "--python", "no-such-python"]
        found = bare_site.json(*doctor, code=1, umask=0o022)["checks"]
        return {check["check"]: check["result"] for check in found}

    found = results()
    if found["CANN"] == "skipped":
        assert (found["user"], found["umask"]) == ("ok", "ok")
    bare_site.env["ASCEND_HOME_PATH"] = str(bare_site.folder)
    found = results()
    assert (found["user"], found["umask"]) == ("ok" if os.geteuid() else "warning", "warning")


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
        "CANN": "failed: the environment points to /nowhere",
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


@pytest.mark.full
def test_torch_npu_is_imported_to_see_that_it_works(bare_site):
    found = checks(bare_site, code=1, python=Stack(bare_site).python)  # Without CANN's libraries.
    assert found["torch_npu"].startswith("failed: RuntimeError: Failed to load the backend")


@pytest.mark.full
@pytest.mark.parametrize("version", VERSIONS)
def test_the_self_test_on_an_npu_leaves_one_small_report(bare_site, version):
    stack = Stack(bare_site, version)
    bare_site.env.update(stack.env)
    found = checks(bare_site, "--self-test", python=stack.python)
    assert found["self-test"] == "ok: captured and checked 2 steps on the npu"
    (path,) = bare_site.folder.glob("npud-self-test-*.json")
    assert found["report"] == f"ok: {path.name}" and path.stat().st_size < 32_000
    report = json.loads(path.read_text())
    versions = {"torch_npu": version, "cann": "8.5.0", "model": "Ascend910B3"}
    assert report["passed"] and versions.items() <= report["versions"].items()
    assert [trial["trial"] for trial in report["trials"] if trial["passed"]] == [
        *("Level_none", "Level0", "Level1", "Level2", "cancel", "warm-up", "cancel in a warm-up"),
        *(f"{what}parsing to {kind}" for what in ("", "analysis of ") for kind in ("Text", "Db")),
    ]
    assert report["trials"][1]["files"]["PROF/device_0/data/stars_soc.data.0.slice_0"] > 0


@pytest.mark.full
def test_a_self_test_that_gets_no_device_data_fails_and_says_where(bare_site):
    stack = Stack(bare_site)
    bare_site.env.update(stack.env)
    with open(stack.state / "channel0", "w") as channel:
        fcntl.flock(channel, fcntl.LOCK_EX)
        found = checks(bare_site, "--self-test", "--report", "r.json", python=stack.python, code=1)
    assert found["self-test: Level_none"].startswith("ok")
    assert found["self-test: Level0"].startswith("failed: partial: CANN recorded none")
    assert not json.loads((bare_site.folder / "r.json").read_text())["passed"]


@pytest.mark.full
def test_a_self_test_that_crashes_names_its_trial(bare_site):
    (bare_site.folder / "sitecustomize.py").write_text(
        "import os, sys\n"
        "sys.addaudithook(lambda e, a: e == 'open' and '/2/' in str(a[0]) and os.abort())\n"
    )
    bare_site.env["PYTHONPATH"] = str(bare_site.folder)
    found = checks(bare_site, "--self-test", code=1)
    assert found["self-test: cancel"].startswith("ok")
    assert found["self-test: warm-up"].startswith("failed: the job exited with 134")
    assert any(bare_site.folder.glob("npud-self-test-*.json"))


@pytest.mark.full
def test_npu_monitor_needs_a_preloaded_library_before_cann_9(bare_site):
    site, home = bare_site, bare_site.folder / "cann"
    info = home / f"{os.uname().machine}-linux" / "ascend_toolkit_install.info"
    info.parent.mkdir(parents=True)
    (home / "libmspti.so").symlink_to(LIBRARY)
    site.env["ASCEND_HOME_PATH"] = str(home)
    for version, plugin, preload, start in [
        ("8.2.RC1", False, "", "skipped: this Python does not have msMonitor's plugin"),
        ("8.2.RC1", True, "", "warning: before CANN 9, npu-monitor records nothing"),
        ("8.2.RC1", True, "/nowhere/libmspti.so", "warning: LD_PRELOAD names /nowhere"),
        ("8.2.RC1", True, f"libm.so.6:{home}/libmspti.so", "ok: LD_PRELOAD has"),
        ("10.0.0", True, "", "ok: CANN 10.0.0 loads"),
    ]:
        info.write_text(f"package_name=toolkit\r\nversion={version}\r\ninnerversion=V100\r\n")
        site.env.update(PYTHONPATH=str(STAND_INS / "ipc_monitor") * plugin, LD_PRELOAD=preload)
        assert checks(site)["npu-monitor"].startswith(start)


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
    eventually(lambda: "the process is listed as rank 0" in why(job.pid))
    elsewhere = site.start_job(listed=0, env={"NPUD_RUNTIME_DIR": "/nowhere"})
    assert "the process looks for npud in /nowhere" in why(elsewhere.pid)
