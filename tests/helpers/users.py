"""Two ordinary users, and a daemon that runs as a third. They need root."""

import os
import shutil
import subprocess
import sys

from harness import BIN, PATIENCE_S, ROOT, TRAINING_LOOP

DAEMON, FIRST, SECOND = 61000, 61001, 61002


def acting_as(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def program(site, name):
    """A copy, since the checkout may be in a home that others cannot enter."""
    if not (site.folder / name).exists():
        shutil.copy(BIN / name, site.folder)
    return site.folder / name


def own_folder(site, name, uid, mode=0o755):
    (site.folder / name).mkdir()
    (site.folder / name).chmod(mode)
    os.chown(site.folder / name, uid, uid)
    return site.folder / name


def start_daemon(site, *flags):
    if not site.runtime_dir.exists():
        own_folder(site, site.runtime_dir.name, DAEMON)
    site.daemon = site.spawn([*acting_as(DAEMON), program(site, "npud"), *flags])
    site.daemon.expect("is ready")


def ctl(site, uid, *words, code=0):
    """Returns all that it printed."""
    command = [*site.prefix, *acting_as(uid), program(site, "npuctl"), *map(str, words)]
    result = subprocess.run(
        command, env=site.env, cwd=site.folder, capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def start_job(site, uid):
    """It becomes that user after its imports, for the same reason, and before the shim connects."""
    prelude = (
        "from torch_job import *\nimport npushim, torch._dynamo, torch._inductor.config\n"
        f"os.setgroups([]); os.setgid({uid}); os.setuid({uid}); os.chdir('home{uid}')\n"
        "npushim.init()"
    )
    own_folder(site, f"home{uid}", uid, 0o700)
    env = {"NPUD_ENABLE": None}
    return site.start_job(TRAINING_LOOP, listed=0, prelude=prelude, env=env)


def start_agent(site, uid):
    """A process of that user, whose evaluate() can open sockets. See jobs/become.py."""
    command = [sys.executable, ROOT / "tests" / "jobs" / "become.py", uid]
    return site.launch(command, env={"NPUD_ENABLE": "0"})
