"""Traces in a tar or zip archive."""

import io
import json
import os
import shutil
import signal
import tarfile
import zipfile

import pytest

from harness import BIN, eventually
from profiles import gpu_step, write_cluster

TRACE = json.dumps({"traceEvents": gpu_step(1, 0, 100, 50)}).encode()


@pytest.fixture
def site(bare_site):
    """Its scratch folder has to be empty afterwards."""
    scratch = bare_site.folder / "scratch"
    scratch.mkdir()
    bare_site.env["TMPDIR"] = str(scratch)
    yield bare_site
    assert list(scratch.iterdir()) == []


def write_tar(path, *members):
    """Each member is a name, its content, and further attributes."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content, attributes in members:
            info = tarfile.TarInfo(name)
            for key, value in {"size": len(content), **attributes}.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(content))


@pytest.mark.parametrize("kind", ["zip", "gztar", "tar", "xztar", "bztar"])
def test_an_archive_gives_what_its_folder_gives(site, kind):
    folder = write_cluster(site.folder / "caf\u00e9 traces", 4, slow=[2])
    expected = site.json("analyze", "cluster", folder, "-o", "plain")
    archive = shutil.make_archive(site.folder / "sent" / "job", kind, site.folder, folder.name)
    result = site.json("analyze", "cluster", archive)
    assert result["slow_ranks"] == [2] and {**result, "files": 0} == {**expected, "files": 0}
    assert result["files"][-1] == f"{site.folder}/sent/cluster_analysis_output/report.html"
    path = site.json("analyze", "summary", archive)["ranks"][0]["path"]
    assert path.startswith(f"{archive}/{folder.name}/node0_")


def test_compare_takes_an_archive_on_each_side(site):
    write_tar(site.folder / "a.TGZ", ("t.json", TRACE, {}))
    with zipfile.ZipFile(site.folder / "b.zip", "w") as archive:
        archive.writestr("t.json", TRACE)
        archive.writestr("__MACOSX/._t.json", b"\0\5")
    result = site.json("analyze", "compare", "-d", "a.TGZ", "-bp", "b.zip")
    assert (result["base"]["path"], result["base"]["computing_us"]) == ("b.zip/t.json", 100)


def test_the_newest_capture_is_known_by_the_times_in_the_archive(site):
    names = [(f"n_rank0_pid1.{key}.pt.trace.json", time) for key, time in (("new", 9), ("old", 5))]
    write_tar(site.folder / "a.tgz", *((name, TRACE, {"mtime": time}) for name, time in names))
    assert site.json("analyze", "cluster", "a.tgz")["notes"][0].endswith("is used: new")


def test_nothing_is_written_outside_the_scratch_folder(site):
    outside = site.folder / "outside"
    outside.mkdir()
    write_tar(
        site.folder / "a.tgz",
        ("link", b"", {"type": tarfile.SYMTYPE, "linkname": str(outside)}),
        ("link/rank0.json", TRACE, {}),
        (f"{outside}/notes.txt", b"text", {}),
    )
    result = site.json("analyze", "summary", "a.tgz")
    assert len(result["ranks"]) == 1 and "1 link; links are skipped" in result["notes"][-1]
    write_tar(site.folder / "b.tgz", ("a/../../../outside/t.json", TRACE, {}))
    assert "points outside the archive" in site.ctl("analyze", "summary", "b.tgz", code=1).stderr
    assert list(outside.iterdir()) == []


def test_a_damaged_archive_is_named(site):
    write_tar(site.folder / "a.tgz", ("t.json", TRACE, {}))
    whole = (site.folder / "a.tgz").read_bytes()
    wrong_sum = whole[:-8] + bytes(4) + whole[-4:]
    for name, content in (("cut.tgz", whole[:-40]), ("sum.tgz", wrong_sum), ("no.zip", TRACE)):
        (site.folder / name).write_bytes(content)
        error = site.json("analyze", "summary", name, code=1)["error"]
        assert error.startswith(f"{name}: ") and "again" in error
    write_tar(site.folder / "b.tgz", ("t.json", TRACE[:-9], {}))
    assert site.json("analyze", "summary", "b.tgz", code=1)["error"].startswith("b.tgz/t.json: ")


def test_an_archive_past_the_limit_is_refused_by_its_header(site):
    header = tarfile.TarInfo("t.json")
    header.size = 2**32
    (site.folder / "a.tar").write_bytes(header.tobuf() + bytes(1024))
    assert "limit of 500 times" in site.ctl("analyze", "summary", "a.tar", code=1).stderr


def test_an_interrupt_removes_the_scratch_folder(site):
    write_tar(site.folder / "a.tgz", ("in/t.json", TRACE, {}))
    engine = site.folder / "msprof-analyze"
    engine.write_text('#!/bin/sh\ntouch began\nexec tail --pid="$PPID" -s 0.1 -f /dev/null\n')
    engine.chmod(0o755)
    site.env["PATH"] = f"{site.folder}:{site.env['PATH']}"
    words = ["analyze", "advisor", "-d", "a.tgz", "--engine", "msprof-analyze"]
    npuctl = site.spawn([BIN / "npuctl", *words])
    eventually((site.folder / "began").exists, "the engine")
    assert list((site.folder / "scratch").glob("*/in/t.json"))
    os.kill(npuctl.pid, signal.SIGTERM)
    assert npuctl.wait() == -signal.SIGTERM
