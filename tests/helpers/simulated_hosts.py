"""Thousands of hosts of one job on loopback. See stand_ins/simulated_hosts."""

import re
import subprocess
import sys

from harness import ROOT
from packages import once

RANKS_PER_HOST = 8
# Each host takes four descriptors there.
HOSTS_PER_PROCESS = 2500


def start(site, count, slow_host):
    """Returns npuctl's flags for them. The second rank of `slow_host` is slow."""
    with once("simulated-hosts"):  # Only for its lock.
        build = ["cmake", "--build", ROOT / "build", "--target", "simulated_hosts"]
        subprocess.run(build, check=True, stdout=sys.stderr)
    site.ctl("certs", "init", "--dir", "certs")
    program = ROOT / "build/tests/simulated_hosts"
    addresses = []
    for first in range(0, count, HOSTS_PER_PROCESS):
        share = min(HOSTS_PER_PROCESS, count - first)
        child = site.spawn([program, "certs", first, share, count, slow_host])
        child.expect("ready")
        addresses += re.findall(r"127\S+", child.output)
    (site.folder / "hosts").write_text("\n".join(addresses))
    return ["--certs-dir", "certs", "--hostfile", "hosts"]
