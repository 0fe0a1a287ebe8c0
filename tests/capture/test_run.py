"""npuctl run, with its backends, and npuctl parse."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

import ascend
import traces
from harness import BIN, ROOT, torchrun

LOOP = """
    model, optimizer = make_model()
    for i in range(int(sys.argv[1])):
        backward(model, i)
        optimizer.step()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()  # Or gloo's threads may abort Python's exit.
"""
INFERENCE = """
    def infer(i):
        with mark(i):
            torch.ones(2, 2) @ torch.ones(2, 2)
    for i in range(4):
        infer(i)
"""
WHOLE_RUN_JSON = """
{"start": true, "output_path": "./output_path", "activities": ["CPU", "NPU"], "with_stack": true,
  "aic_metrics": "AicoreNone", "l2_cache": false, "profiler_level": "Level0"}"""


@pytest.fixture
def site(bare_site):
    bare_site.env["PATH"] = f"{Path(sys.executable).parent}:{bare_site.env['PATH']}"
    bare_site.env["PYTHONPATH"] = str(ROOT / "tests" / "jobs")
    return bare_site


def use_ascend(site):
    stack = ascend.Stack(site)
    site.env.update(stack.env, PATH=f"{stack.python.parent}:{stack.env['PATH']}")


def run(site, *words, code=0):
    return json.loads(site.ctl("run", "--json", *words, code=code).stdout.splitlines()[-1])


def test_a_shell_script_that_calls_torchrun_is_profiled_and_left_unchanged(site):
    script = site.write_job(LOOP)
    (site.folder / "sub").mkdir()
    launch = site.folder / "launch.sh"
    launch.write_text(
        f'cd sub\nread word\necho "got $word $1"\n{" ".join(map(str, torchrun(2)))} {script} 6\n'
    )
    before = {path: path.read_bytes() for path in site.folder.rglob("*") if path.is_file()}
    result = site.ctl("run", "--", "launch.sh", "--Flag_As,", "typed", input="input\n")
    assert result.stdout == "got input --Flag_As,\n"
    assert "Next: " in result.stderr and "is ignored" not in result.stderr
    written = sorted((site.folder / "profiling_result").iterdir())
    assert len(written) == 2 and all(str(path) in result.stderr for path in written)
    for path in written:
        traces.assert_iterations(path, [1, 2, 3])
    assert {
        path: path.read_bytes()
        for path in site.folder.rglob("*")
        if path.is_file() and path not in written
    } == before


def test_a_schedule_gives_the_windows_that_pytorchs_own_would(site):
    flags = [
        "--skip-first",
        2,
        "--wait",
        2,
        "--warmup",
        1,
        "--active",
        2,
        "--repeat",
        2,
        "--skip-first-wait",
    ]
    result = run(site, *flags, "--", site.write_job(LOOP), 14)
    for rank, steps, suffix in zip(result["ranks"], ([3, 4], [8, 9]), ("", "-2"), strict=True):
        traces.assert_iterations(rank["path"], steps)
        assert f".{result['id']}{suffix}." in rank["path"]


@pytest.mark.parametrize(
    ("flags", "calls"),
    [
        (["--mode", "Whole"], "0123"),
        (["--function", "__main__:infer"], "0"),
        (["--function", "lib:infer", "--skip-first", 1, "--iterations", 2], "12"),
    ],
)
def test_code_that_has_no_loop(site, flags, calls):
    script = site.write_job(INFERENCE)
    if "lib:infer" in flags:
        (site.folder / "lib.py").write_text(script.read_text().split("for i")[0])
        script.write_text("import lib\nfor i in range(4):\n    lib.infer(i)\n")
    (rank,) = run(site, *flags, "--", "python", "-m", script.stem)["ranks"]
    assert "".join(name[-1] for name in traces.names(rank["path"]) if "iteration-" in name) == calls


def test_its_json_is_that_of_a_daemons_capture_and_the_exit_code(site):
    result = run(site, "--", sys.executable, site.write_job(LOOP), 5)
    site.start_daemon()
    job = site.start_job()
    job.run_until(1)
    (rank,) = site.capture(job, "--iterations", 1, run=3)
    assert list(result) == [*site.json("wait"), "exit_code"]
    assert list(result["ranks"][0]) == list(rank)


def test_a_run_that_captures_too_little_says_why(site):
    script = site.write_job(LOOP)
    assert (
        "lower --skip-first"
        in run(site, "--skip-first", 9, "--", script, 3, code=1)["ranks"][0]["error"]
    )
    (rank,) = run(site, "--", script, 3, code=3)["ranks"]
    assert (rank["state"], rank["steps_captured"]) == ("partial", 2)
    assert "--mode whole" in run(site, "--", site.write_job(INFERENCE), code=1)["error"]
    assert "never loaded the shim" in run(site, "--", "true", code=1)["error"]


def test_the_job_keeps_its_exit_code_and_its_signals(site):
    assert run(site, "--", "sh", "-c", "exit 7", code=7)["exit_code"] == 7
    site.ctl("run", "--", "sh", "-c", "kill -KILL $$", code=-signal.SIGKILL)
    masks = site.ctl("run", "--", "grep", "-E", "Sig(Blk|Ign)", "/proc/self/status", code=1).stdout
    assert [int(line.split()[1], 16) & 0x7FFFFFFF for line in masks.splitlines()] == [0, 0]
    job = "import signal, sys\nsignal.signal(15, lambda *_: sys.exit(42))\nprint('up', flush=True)\nsignal.pause()"
    client = site.spawn([BIN / "npuctl", "run", "--", sys.executable, "-c", job])
    client.expect("up")
    client.signal(signal.SIGTERM)
    assert client.wait() == 42


@pytest.mark.parametrize(
    ("words", "code", "reason"),
    [
        ("python train.py", 2, "after '--'"),
        ("--active 0 -- touch ran", 2, "--active"),
        ("--mode whole --iterations 2 -- touch ran", 2, "--mode whole"),
        ("--function forward -- touch ran", 2, "module:name"),
        ("--skip-first 1 --start-step 3 -- touch ran", 2, "both set the start"),
        ("--log-file /dev/null/x -- touch ran", 1, "--log-file"),
        ("--backend msprof --storage-limit 5MB -- touch ran", 2, "200MB"),
        ("-- missing.py", 2, "cannot read missing.py"),
        ("-- no-such-program", 1, "PATH"),
    ],
)
def test_a_mistake_is_found_before_the_job_starts(site, words, code, reason):
    assert reason in site.ctl("run", *words.split(), code=code).stderr
    assert list(site.folder.iterdir()) == []


def test_dry_run_shows_the_defaults_and_runs_nothing(site):
    table = site.ctl("run", "--dry-run", "--", "touch", "ran").stdout
    expected = {
        "profiler-level": "Level1",
        "iterations": "3",
        "skip-first": "1",
        "activities": "CPU,NPU",
        "record-shapes": "true",
    }
    expected.update(
        {
            "profile-memory": "false",
            "with-stack": "false",
            "aic-metrics": "AiCoreNone",
            "analyse": "true",
        }
    )
    expected.update({"data-simplification": "false", "log-file": f"{site.folder}/profiling_result"})
    assert dict(line.split(maxsplit=1) for line in table.splitlines()).items() >= expected.items()
    assert list(site.folder.iterdir()) == []


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.upper()
        .replace("./OUTPUT_PATH", "./output_path")
        .replace("\n", "\r\n")
        .encode("utf-8-sig"),
    ],
)
def test_the_json_of_ms_profiler_options_profiles_the_whole_run(site, save):
    (site.folder / "options.json").write_bytes(save(WHOLE_RUN_JSON))
    (rank,) = run(site, "--config", "options.json", "--", site.write_job(INFERENCE))["ranks"]
    assert Path(rank["path"]).parent == site.folder / "output_path"
    assert "iteration-3" in traces.names(rank["path"])


def test_no_second_profiler_starts_beside_ms_profiler_options(site):
    site.env["MS_PROFILER_OPTIONS"] = WHOLE_RUN_JSON
    (rank,) = run(site, "--", site.write_job(LOOP), 5, code=1)["ranks"]
    assert rank["state"] == "refused" and "MS_PROFILER_OPTIONS" in rank["error"]


@pytest.mark.full
def test_on_ascend_it_parses_at_once_or_leaves_that_to_parse(site):
    use_ascend(site)
    script = site.write_job(LOOP.replace("make_model()", "make_model('npu')"), ascend.PRELUDE)
    (rank,) = run(site, "--", script, 5)["ranks"]
    parsed = Path(rank["path"], "ASCEND_PROFILER_OUTPUT/trace_view.json")
    written_at = parsed.stat().st_mtime_ns
    result = site.ctl(
        "run",
        "--analyse=false",
        "--repeat",
        2,
        "--wait",
        30,
        "--skip-first-wait",
        "--",
        script,
        3000,
    )
    assert "Next: npuctl parse" in result.stderr
    (site.folder / "profiling_result/broken_ascend_pt").mkdir()
    captures = site.json("parse", "profiling_result/", code=3)["captures"]
    assert [capture["state"] for capture in captures if "broken" in capture["path"]] == ["failed"]
    assert (
        len(list(site.folder.glob("profiling_result/*/ASCEND_PROFILER_OUTPUT/trace_view.json")))
        == 3
    )
    assert parsed.stat().st_mtime_ns == written_at
    assert "contains no *_ascend_pt" in site.ctl("parse", ROOT / "docs", code=1).stderr


def test_msprof_gets_translated_options_and_its_output_is_checked(site):
    flags = ["--backend", "msprof", "--log-file", "a b;c"]
    assert "set_env.sh" in site.ctl("run", *flags, "--", "true", code=1).stderr
    site.env["ASCEND_HOME_PATH"] = str(ascend.STAND_INS / "cann")
    options = "--profiler-level level2 --aic-metrics memory --l2-cache --msprof-tx"
    options += " --mstx-domain-include a --mstx-domain-exclude b"
    options += " --host-sys cpu,mem --sys-io --duration-ms 1500 --storage-limit 1G --export-type db --iterations 2"
    result = site.ctl("run", *flags, *options.split(), "--", "echo", "$HOME; `id`")
    assert result.stdout == "$HOME; `id`\n"
    assert (
        "--iterations is ignored" in result.stderr
        and "--mstx-domain-exclude is ignored" in result.stderr
    )
    (sample,) = site.folder.glob("a b;c/PROF_*/device_0/sample.json")
    on = dict.fromkeys(
        ["runtime-api", "aicpu", "ai-core", "l2", "msproftx", "sys-io-profiling"], "on"
    )
    assert json.loads(sample.read_text()) == {
        **on,
        "output": os.fspath(site.folder / "a b;c"),
        "type": "db",
        "task-time": "l1",
        "aic-metrics": "Memory",
        "mstx-domain-include": "a",
        "host-sys": "cpu,mem",
        "duration": "2",
        "storage-limit": "1024MB",
    }
    site.env["MSPROF_FAULT"] = "no export"
    assert run(site, *flags, "--", "true", code=3)["state"] == "partial"
    site.env["MSPROF_FAULT"] = "nothing"
    assert "wrote no PROF_*" in run(site, *flags, "--", "true", code=1)["error"]


def test_scripts_with_windows_line_endings_and_jobs_that_fail_at_once(site):
    for name, text in (
        ("a.py", "#!/usr/bin/env python3\r\nexit(7)\r\n"),
        ("a.sh", "#!/bin/sh\r\nexit 7"),
    ):
        (site.folder / name).write_bytes(text.encode())
        (site.folder / name).chmod(0o755)
        said = site.ctl("run", "--", name, code=7).stderr
        assert "the job exited with 7 before its first step" in said
        assert ("Windows line endings" in said) == (name == "a.sh")


@pytest.mark.parametrize(("calls", "code", "said"), [(1, 0, "done"), (2, 1, "inside backward")])
def test_a_function_that_only_backward_calls(bare_site, calls, code, said):
    (bare_site.folder / "job.py").write_text(
        "import torch\n"
        "def hook(gradient): return gradient + 1\n"
        "leaf = torch.ones(1, requires_grad=True)\n"
        "leaf.register_hook(hook)\n"
        "for _ in range(3): leaf.sum().backward()\n"
    )
    words = ["--function", "__main__:hook", "--iterations", calls, "--", sys.executable, "job.py"]
    assert said in bare_site.ctl("run", *words, code=code).stderr
