"""Hosts made of namespaces. They need root."""

import subprocess
from pathlib import Path


def run(site, script):
    subprocess.run([*map(str, site.prefix), "sh", "-ec", script], check=True, cwd=site.folder)


def isolate(site, name="host"):
    """Gives the site a network, a name and mounts of its own, and its folder as root's home."""
    holder = site.spawn(["unshare", "-mnu", "sh", "-c", "echo up; exec sleep 3000"])
    holder.expect("up")
    site.prefix = ["nsenter", "-m", "-n", "-u", f"-t{holder.pid}", f"--wd={site.folder}"]
    site.holder = holder.pid
    users = [line for line in Path("/etc/passwd").read_text().splitlines() if line[:5] != "root:"]
    (site.folder / "passwd").write_text(
        "\n".join([f"root:x:0:0::{site.folder}:/bin/sh", *users, ""])
    )
    run(site, f"ip link set lo up; hostname {name}")
    run(site, f"mount --bind {site.folder}/passwd /etc/passwd")
    return site


def network(hub, count):
    """Hosts at 10.77.0.1 and up, on a bridge in `hub`. Host n's link is "link<n>" there."""
    run(
        isolate(hub, "hub"),
        "ip link add bridge0 up type bridge; ip addr add 10.77.0.254/24 dev bridge0",
    )
    hosts = [isolate(hub.neighbour(f"node{n}"), f"node{n}") for n in range(1, count + 1)]
    for n, host in enumerate(hosts, 1):
        run(
            hub,
            f"ip link add link{n} up master bridge0 type veth peer name eth0 netns {host.holder}",
        )
        run(host, f"ip addr add 10.77.0.{n}/24 dev eth0; ip link set eth0 up")
    return hosts
