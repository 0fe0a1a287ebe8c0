"""Kills, full disks, and jobs that misuse their status page."""

import contextlib
import ctypes
import mmap
import os
import random
import socket
import sqlite3
import sys
import threading
import time
from pathlib import Path

import pytest

import namespaces
from chaos import Chaos
from harness import ROOT, eventually
from jobs import shim_wire

OBEDIENT = [sys.executable, ROOT / "tests" / "jobs" / "obedient_shims.py"]


@pytest.mark.full
def test_captures_among_kills_stops_and_signals(bare_site):
    chaos = Chaos(bare_site, seed=1)
    for number in range(30):
        chaos.capture(f"c{number}")
    assert chaos.outcomes["done"] > 0 and len(chaos.faults) == len(chaos.choices)


def test_what_a_caller_was_told_survives_a_kill_at_any_moment(bare_site):
    site, chance = bare_site, random.Random(5)
    captures, rules = {}, {}

    def ask_until_refused(name):
        for count in range(10_000):
            key = f"{name}n{count}"
            for table, state, words in [
                (captures, "armed", ["nputrace", "--iterations", 1, "--id", key]),
                (captures, "cancelled", ["cancel", key]),
                (
                    rules,
                    "active",
                    ["nputrace", "--every", "9h", "--iterations", 1, "--id", key + "r"],
                ),
                (rules, "cancelled", ["cancel", key + "r"]),
            ]:
                if site.ctl(*words, code=None).returncode != 0:
                    return
                table[words[-1]] = state

    for turn in range(12):
        site.start_daemon("--state-dir", "state")
        for kind, told in (("captures", captures), ("rules", rules)):
            kept = {each["id"]: each["state"] for each in site.json(kind)[kind]}
            for key, state in told.items():
                assert key in kept and (state != "cancelled" or kept[key] == state), (key, kept)
        # It ends with the daemon, so all that the next one knows comes from the file.
        shim = site.spawn([*OBEDIENT, site.runtime_dir])
        shim.expect("connected")
        caller = threading.Thread(target=ask_until_refused, args=[f"t{turn}"])
        known = len(captures) + turn % 2  # Every other turn, one whole round comes first.
        caller.start()
        eventually(lambda known=known: len(captures) > known)
        time.sleep(chance.uniform(0, 0.1))
        site.daemon.kill()
        caller.join()
        shim.kill()
    assert "cancelled" in rules.values()


def test_a_state_file_of_format_1_opens_whole(bare_site):
    (bare_site.folder / "state").mkdir()
    with contextlib.closing(sqlite3.connect(bare_site.folder / "state" / "npud.db")) as database:
        database.executescript((ROOT / "tests" / "data" / "state-1.sql").read_text())
    # Its records are root's, and an anonymous caller with this flag sees all.
    port = bare_site.start_tcp_daemon("NO_CERTS", "--allow-anonymous", "--state-dir", "state")
    (capture,) = bare_site.json("captures", "--port", port)["captures"]
    (rank,) = capture["ranks"]
    assert (capture["id"], rank["state"], rank["start_step"], rank["steps_captured"]) == (
        "old",
        "done",
        10,
        2,
    )
    assert rank["path"] == "/data/trace.json"
    rules = bare_site.json("rules", "--port", port)["rules"]
    assert [
        (rule["id"], rule["state"], rule["when_slower"], rule["every_s"]) for rule in rules
    ] == [
        ("slow", "active", 1.5, None),
        ("routine", "cancelled", None, 21600),
    ]


def test_a_full_disk_under_the_state_folder(bare_site, root):
    site = namespaces.isolate(bare_site)
    namespaces.run(site, "mkdir state; mount -t tmpfs -o size=1m state state")
    filler = Path(f"/proc/{site.holder}/root{site.folder}/state/filler")
    site.start_daemon("--state-dir", site.folder / "state")
    job = site.start_job()
    rule = ["nputrace", "--every", "9h", "--iterations", 1, "--id"]
    site.ctl(*rule, "before")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2 << 20))

    assert "is full; free some space" in site.ctl(*rule, "during", code=1).stderr
    site.ctl("nputrace", "--iterations", 1, "--id", "unsaved")
    job.run(3)
    result = site.json("wait")
    assert result["state"] == "done" and "may lose this record" in result["warnings"][0]
    job.finish()
    filler.unlink()
    site.daemon.expect("capture records are being saved again")

    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2 << 20))
    site.daemon.kill()
    site.start_daemon("--state-dir", site.folder / "state")
    assert [each["id"] for each in site.json("rules")["rules"]] == ["before"]
    assert site.json("wait", "unsaved")["state"] == "done"


def test_a_job_that_scribbles_on_or_truncates_its_page_misleads_only_about_itself(bare_site):
    site = bare_site
    site.start_daemon("--metrics-port", 0)
    scribbler, bystander = site.start_job(), site.start_job(listed=2)
    site.ctl("nputrace", "--when-slower", 1.5, "--iterations", 1, "--pids", scribbler.pid)
    descriptors = Path(f"/proc/{scribbler.pid}/fd").iterdir()
    path = next(each for each in descriptors if "memfd:npushim" in os.readlink(each))
    chance = random.Random(3)
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 4096) as page:
        for size in (0, 1 << 30):
            with pytest.raises(PermissionError):
                file.truncate(size)
        extremes = [b"\xff" * 8, b"\xff" * 7 + b"\x7f", bytes(7) + b"\x80", bytes(8)]
        for _ in range(25):
            page[:] = b"".join(chance.choice([*extremes, chance.randbytes(8)]) for _ in range(512))
            site.json("top")
            site.json("nputrace", "--iterations", 1, code=None)
            site.json("cancel", code=None)
            scribbler.run(1)
    (rank,) = site.capture(bystander, "--iterations", 2, "--pids", bystander.pid, run=4)
    assert rank["state"] == "done"
    scribbler.finish()


@pytest.mark.parametrize("size", [0, 4096])
def test_a_page_that_could_shrink_is_never_mapped(site, size):
    page = ctypes.CDLL(None).memfd_create(b"page", 0)
    os.ftruncate(page, size)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as shim:
        shim.connect(f"{site.runtime_dir}/jobs.sock")
        socket.send_fds(shim, [shim_wire.encode("hello", "target", 1)], [page])
        assert shim.recv(100) == b""
    os.close(page)
    site.processes(0)
