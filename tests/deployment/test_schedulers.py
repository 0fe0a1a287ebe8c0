"""Finding a job's hosts through a real Slurm, and a real Kubernetes API server."""

import json
import os
import subprocess
import sys

import pytest

import manual
import namespaces
import traces
from harness import ROOT, TRAINING_LOOP, eventually
from packages import conda_program, debian_programs

pytestmark = pytest.mark.full

SLURM_CONF = """
ClusterName=test
SlurmctldHost=host(10.77.1.1)
SlurmUser=root
AuthInfo=socket={0}/munge.sock
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool-%n
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd-%n.pid
NodeName=n1 NodeHostname=host NodeAddr=10.77.1.1 Port=17001
NodeName=n2 NodeHostname=host NodeAddr=10.77.1.2 Port=17002
PartitionName=all Nodes=n[1-2] Default=YES State=UP
"""


def output_of(site, *words, **options):
    command = [*map(str, site.prefix), *map(str, words)]
    return subprocess.run(command, env=site.env, capture_output=True, text=True, **options).stdout


@pytest.fixture
def slurm(bare_site, root):
    if not debian_programs(
        ["slurmctld", "slurmd", "srun", "munged"], ["slurmctld", "slurmd", "slurm-client", "munge"]
    ):
        pytest.skip("Slurm cannot be installed")
    site, folder = namespaces.isolate(bare_site), bare_site.folder
    namespaces.run(site, "ip link add eth0 up type veth peer name eth1; ip link set eth1 up")
    namespaces.run(site, "for n in 1 2; do ip addr add 10.77.1.$n/24 dev eth0; done")
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder))
    (folder / "munge.key").write_bytes(os.urandom(128))
    site.env["SLURM_CONF"] = str(folder / "slurm.conf")
    files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    site.spawn(["munged", "-Ff", f"--socket={folder}/munge.sock", *files])
    eventually((folder / "munge.sock").exists, "munge")
    site.spawn(["slurmctld", "-D"])
    for node in ("n1", "n2"):
        site.spawn(["slurmd", "-D", "-N", node])
    eventually(lambda: output_of(site, "sinfo", "-hNo%t").split() == ["idle"] * 2, "Slurm's nodes")
    return site


def test_a_slurm_job_is_captured_by_its_id(slurm):
    slurm.ctl("certs", "init", "--dir", "certs", "--hosts", "n1,10.77.1.2")
    for n in (1, 2):
        slurm.start_daemon(
            "--certs-dir",
            "certs",
            "--bind",
            f"10.77.1.{n}",
            env={"NPUD_RUNTIME_DIR": f"{slurm.folder}/n{n}"},
        )
    stranger = slurm.start_job(env={"NPUD_RUNTIME_DIR": f"{slurm.folder}/n1"}, listed=0)
    task = f"NPUD_RUNTIME_DIR={slurm.folder}/$SLURMD_NODENAME exec {sys.executable} {slurm.write_job(TRAINING_LOOP)}"
    job = slurm.launch(["srun", "-N2", "-n2", "sh", "-c", task], ranks=2)
    job_id = job.evaluate("os.environ['SLURM_JOB_ID']")
    flags = ["--certs-dir", "certs", "--slurm-job", job_id]
    assert stranger.pid not in [process["pid"] for process in slurm.processes(2, *flags)]
    job.run(2)
    start = slurm.json("nputrace", *flags, "--iterations", 2)["ranks"][0]["start_step"]
    job.run_until(start + 2)
    ranks = slurm.json("wait", *flags)["ranks"]
    assert [(rank["host"], rank["rank"]) for rank in ranks] == [("n1", 0), ("n2", 1)]
    for rank in ranks:
        traces.assert_iterations(rank["path"], [start, start + 1])
    assert "squeue" in slurm.ctl("status", "--slurm-job", 999, code=1).stderr
    job.finish()


@pytest.fixture
def kubernetes(bare_site, root):
    packages = {
        "etcd": "etcd",
        "kube-apiserver": "kubernetes-server",
        "kubectl": "kubernetes-client",
    }
    etcd, server, kubectl = (
        conda_program(*pair) or pytest.skip("no conda") for pair in packages.items()
    )
    site, folder = namespaces.isolate(bare_site), bare_site.folder
    site.ctl("certs", "init", "--dir", "k8s")
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    namespaces.run(site, "openssl genrsa -out accounts.key 2048")
    site.spawn([etcd, "--data-dir", "etcd"])
    options = {
        "etcd-servers": "http://127.0.0.1:2379",
        "advertise-address": "10.77.2.1",
        "endpoint-reconciler-type": "none",
        "tls-cert-file": "k8s/server.crt",
        "tls-private-key-file": "k8s/server.key",
        "token-auth-file": "tokens",
        "service-account-issuer": "test",
        "service-account-key-file": "accounts.key",
        "service-account-signing-key-file": "accounts.key",
        "disable-admission-plugins": "ServiceAccount",
    }
    api = site.spawn([server, *(f"--{name}={value}" for name, value in options.items())])
    config = {
        "clusters": [
            {
                "name": "c",
                "cluster": {
                    "server": "https://127.0.0.1:6443",
                    "certificate-authority": "k8s/ca.crt",
                },
            }
        ],
        "users": [{"name": "u", "user": {"token": "secret"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    site.env = {name: value for name, value in site.env.items() if "proxy" not in name.lower()}
    site.env.update(
        KUBECONFIG=str(folder / "kubeconfig"),
        HOME=str(folder),
        PATH=f"{os.path.dirname(kubectl)}:{site.env['PATH']}",
    )
    api.expect("Serving securely")
    eventually(
        lambda: "default" in output_of(site, "kubectl", "get", "namespaces"), "the API server"
    )
    return site


def test_kubernetes_names_the_nodes_of_matching_pods(kubernetes):
    site = kubernetes
    pods = [
        ("a", "train", 1, "Running"),
        ("b", "train", 1, "Running"),
        ("c", "train", 2, "Running"),
    ]
    pods += [("d", "train", 3, "Succeeded"), ("e", "other", 4, "Running")]
    for name, label, node, phase in pods:
        spec = json.dumps({"spec": {"nodeName": f"node{node}"}})
        output_of(
            site,
            "kubectl",
            "run",
            name,
            "--image=x",
            f"--labels=job={label}",
            f"--overrides={spec}",
            check=True,
        )
        status = json.dumps({"status": {"phase": phase, "hostIP": f"127.0.0.{node}"}})
        output_of(
            site,
            "kubectl",
            "patch",
            "pod",
            name,
            "--subresource=status",
            "--type=merge",
            "-p",
            status,
            check=True,
        )
    for node in (1, 2):
        site.start_daemon(
            "--certs-dir",
            "NO_CERTS",
            "--bind",
            f"127.0.0.{node}",
            env={"NPUD_RUNTIME_DIR": f"{site.folder}/{node}"},
        )
    job = site.start_job(env={"NPUD_RUNTIME_DIR": f"{site.folder}/2"}, listed=0)
    flags = ["--k8s-selector", "job=train"]
    assert [daemon["host"] for daemon in site.json("version", *flags)["daemons"]] == [
        "node1",
        "node2",
    ]
    site.processes(1, *flags)
    job.run_freely()
    (rank,) = site.json("nputrace", *flags, "--iterations", 1, "--wait")["ranks"]
    assert (rank["host"], rank["state"]) == ("node2", "done")
    assert (
        "no pod with the labels"
        in site.ctl("status", *flags, "--k8s-namespace", "kube-system", code=1).stderr
    )


def test_the_api_server_accepts_the_manifests(kubernetes):
    site = kubernetes
    site.ctl("certs", "init", "--dir", "certs")
    (site.folder / "packaging").symlink_to(ROOT / "packaging")
    script = manual.block("deployment.md", "kubectl apply")
    made = output_of(site, "sh", "-ec", script, check=True)
    assert "daemonset.apps/npud created" in made and "job.batch/train created" in made
