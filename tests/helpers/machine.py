"""A container with a real systemd, in which packages are installed. It needs root."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE_S, Site, eventually
from packages import debian_programs, debian_root, release_file


class Machine(Site):
    """The container. Jobs, from `outside`, share its network, its pids and its runtime folder."""

    def __init__(self, outside, system):
        super().__init__(outside.folder)
        options = ["--quiet", "--register=no", "--keep-unit", "--private-network", "--console=pipe"]
        options += ["--volatile=overlay", f"--bind={self.folder}", "--boot", "-D", system]
        nspawn = self.nspawn = outside.spawn(["systemd-nspawn", *options])

        def find_init():
            assert nspawn.popen.poll() is None, nspawn.output
            words = ["pgrep", "-xP", str(nspawn.pid), "systemd"]
            return subprocess.run(words, capture_output=True, text=True).stdout.strip()

        self.init = eventually(find_init, "systemd to start")
        self.outside, self.bin, self.env = outside, Path("/usr/bin"), {"PATH": "/usr/sbin:/usr/bin"}
        self.prefix = ["nsenter", "-a", "-t", self.init, "env", "-C", self.folder]
        # OpenMP keeps a file in /dev/shm for each pid, and two containers have the same pids.
        own_shm = ["unshare", "-m", "sh", "-ec", 'mount -t tmpfs x /dev/shm; exec "$@"', "-"]
        outside.prefix = ["nsenter", "-n", "-p", "-t", self.init, *own_shm]
        outside.env["NPUD_RUNTIME_DIR"] = f"/proc/{self.init}/root/run/npud"
        eventually(lambda: self.sh("systemctl is-system-running", None) in ("running", "degraded"))

    def sh(self, script, code=0):
        words = [*self.prefix, "sh", "-ec", script]
        result = subprocess.run(
            words, capture_output=True, text=True, timeout=PATIENCE_S, env=self.env
        )
        assert code in (None, result.returncode), result.stdout + result.stderr
        return (result.stdout + result.stderr).strip()

    def show(self, name):
        return self.sh(f"systemctl show npud --value -p {name}")

    def configure(self, *flags):
        self.sh(f"printf '%s\\n' {' '.join(flags)} >>/etc/npud/npud.conf; systemctl restart npud")


@contextlib.contextmanager
def booted(site):
    """A Debian system with rpm, and with what the Debian package needs."""
    debian_programs(["systemd-nspawn"], ["systemd-container"]) or pytest.skip("needs nspawn")
    package = release_file("package.sh", "npud_{version}_*.deb")
    depends = subprocess.check_output(["dpkg-deb", "-f", package, "Depends"], text=True)
    names = [each.split()[0] for each in depends.split(",")]
    system = debian_root("bookworm", "systemd", "dbus", "curl", "rpm", *names) or pytest.skip(
        "needs mmdebstrap"
    )
    (site.folder / "dist").mkdir()
    machine = Machine(site, system)
    try:
        yield machine
    finally:
        os.kill(int(machine.init), signal.SIGKILL)
        machine.nspawn.wait()
