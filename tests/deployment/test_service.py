"""The Debian package and its unit, under a real systemd in a container of the test's own."""

import shutil
from pathlib import Path

import pytest

import manual
from dyno_jobs import start_poller
from harness import eventually
from machine import booted
from main_job import capture_steps_10_and_11
from packages import release_file

pytestmark = pytest.mark.full


@pytest.fixture
def bare_machine(bare_site, root):
    with booted(bare_site) as machine:
        shutil.copy(release_file("package.sh", "npud_{version}_*.deb"), machine.folder / "dist")
        yield machine


@pytest.fixture
def machine(bare_machine):
    bare_machine.sh(manual.block("deployment.md", "dpkg -i"))
    return bare_machine


def test_the_service_from_the_tarball(bare_machine):
    machine = bare_machine
    tarball = release_file("package.sh", "npud-{version}-linux-{machine}.tar.gz")
    shutil.copy(tarball, machine.folder / "dist")
    machine.sh(manual.block("deployment.md", "tar -C"))
    machine.sh(manual.block("deployment.md", "systemd-sysusers"))
    machine.bin = Path("/usr/local/bin")
    job = machine.outside.start_job(listed=0)
    machine.processes(1)
    capture_steps_10_and_11(machine, job)
    machine.sh("systemctl reload npud")


def test_the_package_from_install_to_purge(machine):
    assert (machine.show("ActiveState"), machine.show("UnitFileState")) == ("active", "enabled")
    assert machine.sh(f"stat -c %U /proc/{machine.show('MainPID')}") == "npud"
    machine.sh(
        "systemd-analyze verify --man=no npud.service; systemd-analyze security --threshold=19 npud"
    )
    job = machine.outside.start_job(listed=0)
    machine.processes(1)
    capture_steps_10_and_11(machine, job)
    assert "request from root: StartCapture" in eventually(lambda: machine.sh("journalctl -u npud"))

    folder = machine.sh("stat -c %i /run/npud")
    machine.sh("mkdir /run/npud/mark; mkdir /etc/systemd/system/npud.service.d")
    machine.sh("printf '[Service]\\nWatchdogSec=3' >/etc/systemd/system/npud.service.d/quick.conf")
    machine.configure("--verbose")
    machine.sh("dpkg -i dist/*.deb; grep -q ^--verbose /etc/npud/npud.conf")
    fed = machine.show("WatchdogTimestampMonotonic")
    eventually(lambda: machine.show("WatchdogTimestampMonotonic") != fed, "a sign of life")
    assert machine.show("NRestarts") == "0"
    for count, how in enumerate(["KILL", "STOP"], 1):
        machine.sh(f"kill -{how} {machine.show('MainPID')}")
        eventually(lambda count=count: machine.show("NRestarts") == str(count), "a restart")
        eventually(lambda: machine.show("ActiveState") == "active")
    machine.sh("systemctl stop npud; systemctl start npud; rmdir /run/npud/mark")
    assert machine.sh("stat -c %i /run/npud") == folder
    machine.processes(1)
    assert machine.json("wait")["state"] == "done"

    machine.sh("dpkg --purge npud")
    assert machine.sh("find /etc/npud /var/lib/npud /run/npud /usr/bin/npu* 2>&-", None) == ""
    assert machine.show("ActiveState") == "inactive"
    job.finish()


def test_every_feature_works_inside_the_sandbox(machine):
    machine.ctl("certs", "init", "--dir", "certs", "--hosts", "localhost")
    machine.sh(manual.block("deployment.md", "certs issue"))
    machine.configure("--metrics-port=9778", "--enable-ipc-monitor", "--admin-group=adm")
    remote = ["--certs-dir", "certs"]
    job = machine.outside.start_job(listed=0, wrapper=["sh", "-c", '"$@"; exit $?', "-"])
    (process,) = machine.processes(1, *remote)
    capture_steps_10_and_11(machine, job, *remote)
    machine.ctl(*remote, "fetch", "--output", "home")
    launcher = machine.sh(f"sed -n 's/^PPid:\\s*//p' /proc/{process['pid']}/status")
    assert "may_run" in machine.ctl(*remote, "stacks", "--pids", launcher).stdout
    as_admin = "setpriv --reuid=65534 --regid=65534 --groups=adm npuctl top --once"
    assert process["job"] in machine.sh(as_admin)
    assert "npud_rank_steps_total" in machine.sh("curl -s 127.0.0.1:9778/metrics")

    # Two names for the one host make the daemon call itself, as it would call another.
    rule = ["--every", "1s", "--max-captures", 1, "--iterations", 1, "--id", "rule"]
    machine.ctl(*remote, "--hostname", "localhost,127.0.0.1", "nputrace", *rule, code=None)
    machine.await_rank(lambda rank: rank["state"] == "armed")
    job.run(30)
    assert machine.json("wait", "rule-1")["state"] == "done"
    job.finish()

    poller = start_poller(machine.outside)
    machine.processes(1)
    machine.ctl("nputrace", "--iterations", 1, "--log-file", machine.folder)
    assert eventually(lambda: poller.evaluate("poller.poll()"))["ACTIVITIES_ITERATIONS"] == "1"

    machine.ctl("certs", "revoke", "--dir", "certs", "certs/client.crt")
    machine.sh("echo junk >/etc/npud/certs/ca.crl; systemctl reload npud", code=1)
    machine.ctl(*remote, "status")
    machine.sh("install -o npud certs/ca.crl /etc/npud/certs; systemctl reload npud")
    eventually(lambda: machine.ctl(*remote, "status", code=None).returncode == 4, "the reload")
    assert machine.show("NRestarts") == "0"


def test_the_drop_in_for_a_jobs_user(machine):
    machine.sh(
        "useradd --create-home --uid 61001 trainer; mkdir /etc/systemd/system/npud.service.d"
    )
    drop_in = "sed s/JOB_USER/trainer/ /usr/share/npud/as-job-user.conf"
    machine.sh(f"{drop_in} >/etc/systemd/system/npud.service.d/user.conf; systemctl daemon-reload")
    machine.configure("--enable-ipc-monitor")
    assert machine.sh("stat -c %U /home/trainer/dynolog.sock") == "trainer"
