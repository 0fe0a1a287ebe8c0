"""Daemons on loopback whose ranks are stand-ins. See jobs/instant_shims.py."""

import sys

from harness import ROOT, eventually


def start_host(site, name, ranks, *flags, env=None, programs=None):
    host = site.neighbour(name)
    host.bin = programs or host.bin
    host.flags = flags
    host.port = host.start_tcp_daemon("NO_CERTS", *flags)
    host.name = f"127.0.0.1:{host.port}"
    script = ROOT / "tests" / "jobs" / "instant_shims.py"
    # A process for each rank, because a pid tells ranks apart.
    host.shims = [host.spawn([sys.executable, script, host.runtime_dir, n], env) for n in ranks]
    host.processes(len(ranks))
    return host


def naming(*hosts):
    return ["--hostname", ",".join(host.name for host in hosts)]


def restart(host, without=()):
    """Kills the daemon and those shims, and returns once the others have reported again."""
    host.daemon.kill()
    for shim in list(without):
        shim.kill()
        host.shims.remove(shim)
    host.start_tcp_daemon("NO_CERTS", *host.flags, "--port", host.port)
    eventually(lambda: all(f"pid {shim.pid} is done" in host.daemon.output for shim in host.shims))
