"""The command lines of npuctl and npud: help, errors and exit codes."""

import json
import re
import shlex

import pytest

from harness import BIN, ROOT

COMMANDS = ["nputrace", "status", "version", "wait", "cancel", "captures", "certs init"]
COMMANDS += ["fetch", "gputrace", "npu-monitor"]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_example_in_the_help_is_accepted(bare_site, command):
    text = bare_site.ctl(*command.split(), "--help").stdout
    examples = re.findall(r"^  npuctl (.*)", text.split("Examples:")[1], re.MULTILINE)
    assert examples
    (bare_site.folder / "hosts").write_text("localhost")
    for example in examples:
        example = example.replace("--slurm-job 4242", "--hostfile hosts")
        assert bare_site.ctl(*shlex.split(example), code=None).returncode in (0, 4)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "name a command"),
        ("trace", "trace"),
        ("nputrace", "--iterations N or --duration-ms"),
        ("nputrace --iterations", "--iterations"),
        ("nputrace --iterations 0", "--iterations: it must be from 1"),
        ("nputrace --iterations 1 --start-step -2", "--start-step: it must be from -1"),
        ("nputrace --iterations 1 --profiler-level 7", "Level_none, Level0, Level1, Level2"),
        ("nputrace --iterations 1 --activities GPU", "'GPU' is not one of CPU, NPU"),
        ("nputrace --iterations 1 --with-stack=maybe", "one of true, false"),
        ("nputrace --iterations 1 --rank-list 0-2000000000", "more than"),
        ("nputrace --iterations 1 --bogus", "--bogus"),
        ("status --hostname node[", "is not a host"),
        ("status --port 0", "not a port"),
        ("certs init", "--dir"),
        ("certs init --dir x --key-type dsa", "p256, rsa3072"),
    ],
)
def test_usage_errors_name_the_cause(bare_site, words, complaint):
    assert complaint in bare_site.ctl(*words.split(), code=2).stderr
    assert complaint in bare_site.json(*words.split(), code=2)["error"]


@pytest.mark.parametrize(
    "words", ["status", "version", "wait", "cancel", "captures", "nputrace --iterations 1"]
)
def test_no_daemon_is_exit_code_4(bare_site, words):
    assert "no npud is running on " in bare_site.json(*words.split(), code=4)["error"]


def test_an_idle_daemon(site):
    version = (ROOT / "VERSION").read_text().strip()
    assert site.ctl("version").stdout.startswith(f"npuctl {version}\nnpud {version} on ")
    assert site.json("status")["processes"] == []
    refused = site.json("nputrace", "--iterations", 1, "--wait", code=1)
    assert (refused["state"], refused["ranks"]) == ("refused", [])
    assert "NPUD_ENABLE=1" in refused["error"]
    assert "no capture 'abc'" in site.ctl("wait", "abc", code=1).stderr
    assert "listening" not in site.daemon.output
    assert "as root" not in site.daemon.output


def test_a_second_daemon_says_so_and_leaves_the_first_alone(bare_site):
    port = bare_site.start_tcp_daemon("NO_CERTS")
    same_folder = bare_site.spawn([BIN / "npud"])
    same_port = bare_site.spawn(
        [BIN / "npud", "--certs-dir", "NO_CERTS", "--port", port],
        env={"NPUD_RUNTIME_DIR": str(bare_site.folder / "other")},
    )
    assert (same_folder.wait(), same_port.wait()) == (1, 1)
    same_folder.expect(rf"another npud \(pid {bare_site.daemon.pid}\) is already running")
    same_port.expect(f"127.0.0.1:{port}: Address already in use; another npud")
    bare_site.ctl("status")
    bare_site.ctl("status", "--port", port)


def test_with_no_setting_each_user_finds_the_right_daemon(bare_site, root):
    holder = bare_site.spawn(
        [
            "unshare",
            "-m",
            "sh",
            "-c",
            "mount -t tmpfs -o mode=755 run /run && mkdir /run/bin && "
            f"cp {BIN}/npu* /run/bin && mount -t tmpfs tmp /tmp && echo up && exec sleep 300",
        ]
    )
    holder.expect("up")
    del bare_site.env["NPUD_RUNTIME_DIR"]
    bare_site.prefix = ["nsenter", "-m", "-t", holder.pid]
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    own = bare_site.spawn([*nobody, "/run/bin/npud"])
    own.expect("is ready on /tmp/npud-65534")
    assert bare_site.spawn([*nobody, "/run/bin/npuctl", "status"]).wait() == 0
    assert bare_site.spawn(["/run/bin/npuctl", "status"]).wait() == 4
    own.kill()
    bare_site.spawn(["/run/bin/npud"]).expect("is ready on /run/npud")
    assert bare_site.spawn([*nobody, "/run/bin/npuctl", "status"]).wait() == 0
    bare_site.spawn([*nobody, "/run/bin/npud"]).expect("already running on /run/npud")


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        (
            "npuctl nputrace --iteration 2",
            "'--iteration' was not expected; did you mean --iterations?",
        ),
        ("npuctl nputrace --with-stacks=1", "did you mean --with-stack?"),
        ("npuctl status --zebra", "'--zebra' was not expected; see 'npuctl status --help'"),
        ("npuctl --hostnme a status", "did you mean --hostname?"),
        ("npuctl analyse summary x", "'analyse' was not expected; did you mean analyze?"),
        ("npuctl analyze sumary x", "did you mean summary?"),
        ("npuctl analyze traces", "name a command: summary, cluster, compare, advisor, merge"),
        ("npuctl certs", "name a command: init, issue, revoke, inspect; see 'npuctl certs --help'"),
        ("npud --cert-dir x", "did you mean --certs-dir?"),
    ],
)
def test_a_slip_is_named_with_what_was_meant(bare_site, typed, answer):
    program, *words = typed.split()
    child = bare_site.spawn([bare_site.bin / program, *words])
    assert child.wait() == 2 and answer in child.output


def test_an_id_after_a_switch_names_the_capture(site):
    site.start_job().run_until(1)
    later = ["--start-step", 100, "--iterations", 1]
    site.json("nputrace", "--id", "1", *later)
    site.json("cancel")
    site.json("nputrace", "--id", "newest", *later)
    assert json.loads(site.ctl("cancel", "--json", "1").stdout)["id"] == "1"
    assert site.json("captures")["captures"][-1]["state"] == "armed"


def test_help_is_also_a_word(bare_site):
    assert bare_site.ctl("help", "wait").stdout == bare_site.ctl("wait", "--help").stdout


@pytest.mark.parametrize("words", ["--version", "--json captures", "nputrace --help"])
def test_output_that_is_lost_is_no_success(site, words):
    child = site.spawn(["sh", "-c", f'exec "$0" {words} >/dev/full', BIN / "npuctl"])
    assert child.wait() == 1 and "the output could not be written" in child.output
