"""The released version, built once from the project's history, and this one, behind one interface."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, Optional

import packages
from harness import BIN, ROOT

COMMIT = "31c91de"


class Version(NamedTuple):
    bin: Path
    python_path: Optional[Path] = None  # Of its shim, unless that is the installed one.

    def start_daemon(self, site, *flags):
        site.daemon = site.spawn([self.bin / "npud", *flags])
        site.daemon.expect("is ready")

    def start_job(self, site, env=None, **options):
        """A training loop with this version's shim."""
        path = {"PYTHONPATH": str(self.python_path)} if self.python_path else {}
        job = site.start_job(env={**path, **(env or {})}, **options)
        for name in ("_npushim_boot", "npushim._native"):
            loaded = Path(job.evaluate(f"sys.modules[{name!r}].__file__"))
            assert (_FOLDER in loaded.parents) == bool(self.python_path), loaded
        return job


_FOLDER = packages.CACHE / f"release-{COMMIT}"
VERSIONS = {"old": Version(_FOLDER / "bin", _FOLDER / "python"), "new": Version(BIN)}


def build():
    """Whether the old version is there now. A source archive or a shallow clone lacks its commit."""
    if not _has_commit():
        return False
    with packages.once(_FOLDER.name) as folder:
        if folder:
            _build_in(folder)
    return True


def optimized_npuctl():
    """The old npuctl as users build it, for benchmarks. None without its commit."""
    if not _has_commit():
        return None
    with packages.once(f"{_FOLDER.name}-optimized") as folder:
        if folder:
            _compile(folder, [], ["npuctl"])
    return packages.CACHE / f"{_FOLDER.name}-optimized/build/bin/npuctl"


def _has_commit():
    probe = ["git", "-C", ROOT, "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return subprocess.run(probe, capture_output=True, check=False).returncode == 0


def _compile(folder, options, targets):
    source, output = folder / "source", folder / "build"
    source.mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", COMMIT])
    subprocess.run(["tar", "-xC", source], input=archive, check=True)
    options = [*options, f"-DPython_EXECUTABLE={sys.executable}"]
    configure = ["cmake", "-S", source, "-B", output, "-GNinja", *options]
    subprocess.run(configure, stdout=sys.stderr, check=True)
    ninja = ["nice", "-n19", "ninja", "-C", output, f"-j{len(os.sched_getaffinity(0))}"]
    subprocess.run([*ninja, *targets], stdout=sys.stderr, check=True)
    return source, output


def _build_in(folder):
    options = [
        "-DCMAKE_BUILD_TYPE=Quick",
        "-DCMAKE_CXX_FLAGS_QUICK=-O0 -DNDEBUG",
        "-DNPUD_BUILD_TESTS=ON",  # For the shim's native module.
    ]
    source, output = _compile(folder, options, ["npud", "npuctl", "npushim_native"])
    (output / "bin").rename(folder / "bin")
    (source / "shim/python").rename(folder / "python")
    shutil.copy(output / "shim/_native.abi3.so", folder / "python/npushim")
    shutil.rmtree(source)
    shutil.rmtree(output)
