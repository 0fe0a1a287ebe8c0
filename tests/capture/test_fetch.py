"""Bringing a capture's files home."""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import traces
from ascend import Stack
from harness import AS_NOBODY, BIN
from packages import conda_program


def captured(site, **options):
    job = site.start_job(**options)
    (rank,) = site.capture(job, "--start-step", 1, "--iterations", 40, run=42)
    return job, Path(rank["path"])


def test_fetch_resumes_repairs_and_checks(site):
    _, source = captured(site)
    original = source.read_bytes()
    copy = site.folder / "home" / source.name
    part = Path(f"{copy}.part")

    def fetch():
        (rank,) = site.json("fetch", "--output", "home")["ranks"]
        assert copy.read_bytes() == original and not part.exists()
        assert rank["files"][0]["sha256"] == hashlib.sha256(original).hexdigest()
        return copy.stat()

    first = fetch()
    assert first.st_mode & 0o777 == 0o640
    assert fetch().st_mtime_ns == first.st_mtime_ns
    copy.rename(part)
    os.truncate(part, 1000)
    assert fetch().st_ino == first.st_ino
    for damaged, content in [
        (part, b"x" * 1000),
        (part, original + b"x"),
        (copy, b"x" * len(original)),
    ]:
        copy.unlink()
        damaged.write_bytes(content)
        fetch()


def test_the_client_follows_no_link_in_its_folder(site):
    _, source = captured(site)
    (site.folder / "home").mkdir()
    (site.folder / "precious").write_text("mine")
    (site.folder / "home" / f"{source.name}.part").symlink_to("../precious")
    assert "a link or a file is in the way" in site.ctl("fetch", "--output", "home", code=1).stderr
    assert (site.folder / "precious").read_text() == "mine"
    assert "no capture 'abc'" in site.ctl("fetch", "abc", "--output", "home", code=1).stderr


def test_an_unprivileged_daemon_sends_a_containers_files_after_it_has_gone(bare_site, root):
    bare_site.runtime_dir.mkdir()
    os.chown(bare_site.runtime_dir, 65534, 65534)
    program = shutil.copy(BIN / "npud", bare_site.folder)
    daemon = bare_site.spawn([*AS_NOBODY, program])
    daemon.expect("is ready")
    (bare_site.folder / "profiling_result").mkdir()
    container = [
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount -t tmpfs -o mode=700 x profiling_result; exec "$@"',
        "-",
    ]
    job, source = captured(bare_site, wrapper=container)
    job.finish()
    assert not source.exists()
    bare_site.ctl("fetch", "--output", "home")
    traces.assert_iterations(bare_site.folder / "home" / source.name, range(1, 41))

    # A new daemon holds nothing, and hears of the capture only from a job that still runs.
    job, source = captured(bare_site)
    daemon.kill()
    bare_site.spawn([*AS_NOBODY, program]).expect("is ready")
    bare_site.await_rank(lambda rank: rank["state"] == "done")
    error = bare_site.ctl("fetch", "--output", "home", code=1).stderr
    assert f"{os.uname().nodename}, rank 0: npud cannot read {source}" in error


def test_an_ascend_folder_keeps_its_layout_and_nothing_else_is_given_out(site):
    job = Stack(site).start()
    (rank,) = site.capture(job, "--start-step", 1, "--iterations", 1, "--analyse", run=3)
    source = Path(rank["path"])
    site.ctl("fetch", "--output", "held")
    (site.folder / "secret").write_text("secret")
    (source / "link").symlink_to(site.folder / "secret")
    site.daemon.kill()
    site.start_daemon()
    site.await_rank(lambda rank: rank["state"] == "done")
    site.ctl("fetch", "--output", "by_path")
    expected = {
        path.relative_to(source.parent)
        for path in source.rglob("*")
        if path.is_file() and not path.is_symlink()
    }
    assert Path(source.name, "ASCEND_PROFILER_OUTPUT/trace_view.json") in expected
    for home in (site.folder / "held", site.folder / "by_path"):
        assert {
            path.relative_to(home) for path in home.glob("*/**/*") if path.is_file()
        } == expected

    grpcurl = conda_program("grpcurl") or pytest.skip("grpcurl cannot be installed")
    for path, name in [
        (source, f"{source.name}/link"),
        (source, f"{source.name}/../../secret"),
        (source, "../secret"),
        (site.folder / "secret", "secret"),
    ]:
        request = f'{{"path": "{path}", "name": "{name}"}}'
        address = f"unix://{site.runtime_dir}/control.sock"
        result = subprocess.run(
            [grpcurl, "-plaintext", "-d", request, address, "npud.v1.Npud/ReadFile"],
            capture_output=True,
            text=True,
        )
        assert result.stdout == "" and (
            "NotFound" in result.stderr or "not a regular file" in result.stderr
        )
