"""The RPM, installed by the real rpm, under a real systemd in a container of the test's own."""

import platform
import shutil
import subprocess

import pytest

import manual
from harness import ROOT
from machine import booted
from main_job import capture_steps_10_and_11
from packages import release_file
from rpms import build_base_system

pytestmark = pytest.mark.full
VERSION = (ROOT / "VERSION").read_text().strip()


@pytest.fixture
def machine(bare_site, root):
    package = release_file("package.sh", "npud-{version}-1.{machine}.rpm")
    with booted(bare_site) as machine:
        shutil.copy(package, machine.folder / "dist")
        # Debian's rpm is a wrapper that keeps its database in the user's home.
        machine.env["HOME"] = "/root"
        machine.sh(f"rpm -i {build_base_system(machine.folder)}")
        yield machine


def install_an_older_version(machine):
    tarball = release_file("package.sh", "npud-{version}-linux-{machine}.tar.gz")
    words = [tarball, "0.0.1", platform.machine(), machine.folder]
    subprocess.run([ROOT / "packaging/rpm/build.sh", *words], check=True)
    machine.sh("rpm -i npud-0.0.1-1.*.rpm")


def test_install_and_remove(machine):
    machine.sh(manual.block("deployment.md", "rpm -U"))
    assert (machine.show("ActiveState"), machine.show("UnitFileState")) == ("active", "enabled")
    assert machine.sh(f"stat -c %U /proc/{machine.show('MainPID')}") == "npud"
    assert machine.sh("rpm -V npud; rpm -qc npud") == "/etc/npud/npud.conf"
    assert machine.sh("rpm -q --provides npud | grep -v '^npud\\|^config'", code=1) == ""
    job = machine.outside.start_job(listed=0)
    machine.processes(1)
    capture_steps_10_and_11(machine, job)
    machine.sh("systemctl reload npud")

    machine.sh("rpm -e npud")
    assert (machine.show("ActiveState"), machine.show("LoadState")) == ("inactive", "not-found")
    assert machine.sh("find /etc /usr -name '*npud*' -o -name '*npuctl*'") == ""
    job.run(3)
    job.finish()
    machine.sh(manual.block("deployment.md", "rpm -U"))
    assert machine.json("wait")["state"] == "done", "the removal has lost the saved captures"


def test_an_upgrade_keeps_the_settings_the_jobs_and_a_capture_in_progress(machine):
    install_an_older_version(machine)
    machine.configure("--verbose")
    job = machine.outside.start_job(listed=0)
    machine.processes(1)
    machine.ctl("nputrace", "--start-step", 10, "--iterations", 2, "--id", "across")
    before = machine.show("MainPID")
    machine.sh("rpm -U dist/npud-*.rpm; grep -q ^--verbose /etc/npud/npud.conf")
    assert machine.sh("rpm -q --queryformat '%{VERSION} ' npud") == VERSION
    assert machine.show("MainPID") not in ("0", before)
    assert machine.show("UnitFileState") == "enabled"
    machine.processes(1)
    job.run(13)
    assert machine.json("wait", "across")["state"] == "done"
    job.finish()
    machine.sh("rpm -e npud; grep -q ^--verbose /etc/npud/npud.conf.rpmsave")


def test_an_upgrade_leaves_a_disabled_service_off(machine):
    install_an_older_version(machine)
    machine.sh("systemctl disable --now npud; rpm -U dist/npud-*.rpm")
    assert (machine.show("ActiveState"), machine.show("UnitFileState")) == ("inactive", "disabled")
