"""Installs the large or clashing packages that some tests need, each once, under .cache."""

import contextlib
import fcntl
import shutil
import subprocess
import sys
import zipfile

from harness import ROOT

CACHE = ROOT / ".cache"


@contextlib.contextmanager
def _once(name):
    """Yields the folder to fill, or None if it is already filled. Test workers take turns."""
    CACHE.mkdir(exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        folder = CACHE / name
        if (folder / "ready").exists():
            yield None
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield folder
        (folder / "ready").touch()


def _pip(*words):
    subprocess.run([sys.executable, "-m", "pip", "-q", *map(str, words)], check=True)


def torch_npu_source(version):
    """The Python part of the wheel, unpacked: installing it would make `import torch` need CANN."""
    with _once(f"torch-npu-{version}") as folder:
        if folder:
            platforms = ["--platform=manylinux_2_28_x86_64", "--platform=manylinux2014_x86_64"]
            wheel = [f"torch-npu=={version}", "--python-version=3.11", *platforms]
            _pip("download", "--no-deps", "--dest", folder, *wheel)
            (path,) = folder.glob("*.whl")
            with zipfile.ZipFile(path) as archive:
                parts = ("torch_npu/profiler/", "torch_npu/utils/")
                archive.extractall(folder, [n for n in archive.namelist() if n.startswith(parts)])
            path.unlink()
    return str(CACHE / f"torch-npu-{version}" / "torch_npu")


def python_with(name, *requirements):
    """An interpreter that has this one's packages, npushim among them, and `requirements` on top."""
    python = CACHE / name / "bin" / "python"
    with _once(name) as folder:
        if folder:
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
            (own,) = folder.glob("lib/python*/site-packages")
            outer = [path for path in sys.path if path.endswith("-packages")]
            (own / "outer.pth").write_text(
                "".join(f"import site; site.addsitedir({p!r})\n" for p in outer)
            )
            subprocess.run([python, "-m", "pip", "-q", "install", *requirements], check=True)
    return python


def conda_program(name, package=None):
    """A program from conda-forge, or None where it is absent and nothing can install it."""
    package = package or name
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if shutil.which(name) or installer is None:
        return shutil.which(name)
    with _once(package) as folder:
        if folder:
            channel = ["--override-channels", "-c", "conda-forge"]
            command = [installer, "create", "-qy", "-p", folder / "env", *channel, package]
            subprocess.run(command, check=True, capture_output=True)
    return CACHE / package / "env" / "bin" / name


def debian_programs(programs, packages):
    """Whether the programs are there, after installing `packages` if they were not."""
    if not all(map(shutil.which, programs)) and shutil.which("apt-get"):
        with _once("apt-" + packages[0]):
            subprocess.run(["apt-get", "update", "-qq"], check=True)
            install = ["apt-get", "install", "-qqy", "--no-install-recommends", *packages]
            subprocess.run(["env", "DEBIAN_FRONTEND=noninteractive", *install], check=True)
    return all(map(shutil.which, programs))
