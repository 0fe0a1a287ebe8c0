"""The mount on which the tests of hung file systems rely."""

import signal
import sys

from fuse import HangingMount

ORDINARY_USE = """
import fcntl, os, shutil, sqlite3
os.makedirs("a/b")
for n in range(150):
    with open(f"a/b/{n}", "w") as file:
        file.write("x" * n * 10)
os.rename("a", "c")
assert sorted(map(int, os.listdir("c/b"))) == list(range(150))
with open("c/b/149", "r+") as file:
    fcntl.flock(file, fcntl.LOCK_EX)
    shutil.rmtree("c")
    assert len(file.read()) == os.fstat(file.fileno()).st_size == 1490
database = sqlite3.connect("db", isolation_level=None)
database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (a); INSERT INTO t VALUES (7)")
assert sqlite3.connect("db").execute("SELECT a FROM t").fetchall() == [(7,)]
os.chmod("db", 0o640)
assert os.statvfs(".").f_blocks > 0
"""

WRITER = """
import signal, sys
signal.signal(signal.SIGUSR1, lambda *_: None)
with open(sys.argv[1], "wb", buffering=0) as file:
    file.write(b"data")
"""

LEAVER = """
import os, signal, sys, threading
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
threading.Thread(target=os.mkdir, args=sys.argv[1:], daemon=True).start()
signal.sigwait([signal.SIGUSR1])
"""


def test_it_behaves_as_a_disk_does(bare_site, root):
    with HangingMount(bare_site) as mount:
        script = f"import os; os.chdir('{mount.path}'); assert os.path.ismount('.')\n{ORDINARY_USE}"
        child = bare_site.spawn([sys.executable, "-c", script])
        assert child.wait() == 0, child.output
    assert (mount.backing / "db").stat().st_mode & 0o777 == 0o640
    assert not (mount.backing / "c").exists()


def test_a_held_request_ends_only_with_its_process_or_on_resume(bare_site, root):
    with HangingMount(bare_site) as mount:
        mount.hang("write")
        ended, killed, resumed = (
            bare_site.spawn([sys.executable, "-c", WRITER, mount.path / name]) for name in "abc"
        )
        mount.await_blocked(3)
        killed.signal(signal.SIGUSR1)
        resumed.signal(signal.SIGUSR1)
        ended.signal(signal.SIGTERM)
        assert ended.wait() == -signal.SIGTERM
        killed.signal(signal.SIGKILL)
        assert killed.wait() == -signal.SIGKILL
        assert (mount.backing / "c").read_bytes() == b""
        mount.resume()
        assert resumed.wait() == 0
    assert [(mount.backing / name).read_bytes() for name in "abc"] == [b"", b"", b"data"]


def test_a_process_exits_although_one_of_its_threads_is_held(bare_site, root):
    with HangingMount(bare_site) as mount:
        mount.hang()
        child = bare_site.spawn([sys.executable, "-c", LEAVER, mount.path / "a"])
        mount.await_blocked()
        child.signal(signal.SIGUSR1)
        assert child.wait() == 0
