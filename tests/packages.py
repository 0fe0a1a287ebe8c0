"""Installs the large or clashing packages that some tests need, each once, under .cache."""

import contextlib
import fcntl
import os
import platform
import shutil
import subprocess
import sys
import zipfile

from harness import ROOT

CACHE = ROOT / ".cache"
CONDA = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


@contextlib.contextmanager
def _once(name, version=""):
    """Yields the folder to fill, or None if it is already filled. Test workers take turns."""
    CACHE.mkdir(exist_ok=True)
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        folder = CACHE / name
        if (folder / "ready").exists() and (folder / "ready").read_text() == version:
            yield None
            return
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        yield folder
        (folder / "ready").write_text(version)


def _pip(*words):
    subprocess.run([sys.executable, "-m", "pip", "-q", *map(str, words)], check=True)


def _conda_create(prefix, *packages):
    command = [CONDA, "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge"]
    subprocess.run([*command, *packages], check=True, capture_output=True)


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
    if shutil.which(name) or not CONDA:
        return shutil.which(name)
    with _once(package) as folder:
        if folder:
            _conda_create(folder / "env", package)
    return CACHE / package / "env" / "bin" / name


def other_python(version):
    """That Python with PyTorch and without npushim, or None where nothing can install it."""
    python = CACHE / f"python-{version}" / "env" / "bin" / "python"
    if not CONDA:
        return None
    with _once(f"python-{version}") as folder:
        if folder and version == "3.8":
            _conda_create(folder / "env", f"python={version}", "pytorch-cpu", "numpy")
        elif folder:  # conda-forge's PyTorch lags behind the newest Python.
            _conda_create(folder / "env", f"python={version}", "pip")
            subprocess.run([python, "-m", "pip", "-q", "install", "torch", "numpy"], check=True)
    return python


def debian_programs(programs, packages):
    """Whether the programs are there, after installing `packages` if they were not."""
    if not all(map(shutil.which, programs)) and shutil.which("apt-get"):
        with _once("apt"):  # Only for its lock, since apt-get does not wait for another.
            subprocess.run(["apt-get", "update", "-qq"], check=True)
            install = ["apt-get", "install", "-qqy", "--no-install-recommends", *packages]
            subprocess.run(["env", "DEBIAN_FRONTEND=noninteractive", *install], check=True)
    return all(map(shutil.which, programs))


def debian_root(release, *packages):
    """A minimal Debian system, or None where it cannot be made."""
    if not debian_programs(["mmdebstrap"], ["mmdebstrap"]):
        return None
    with _once(f"debian-{release}", " ".join(packages)) as folder:
        if folder:
            options = ["--quiet", "--variant=apt", *(f"--include={name}" for name in packages)]
            subprocess.run(["mmdebstrap", *options, release, folder / "root"], check=True)
            (folder / "root/etc/hosts").write_text("127.0.0.1 localhost\n")
            (folder / "root/etc/resolv.conf").write_text("")
    return CACHE / f"debian-{release}" / "root"


def release_file(script, pattern):
    """What one of the scripts leaves in dist/. It is built anew for each run of the tests."""
    run = os.environ.get("PYTEST_XDIST_TESTRUNUID", str(os.getpid()))
    with _once(f"built-{script}", run) as folder:
        if folder:
            subprocess.run([ROOT / "scripts" / script], check=True)
    version = (ROOT / "VERSION").read_text().strip()
    (path,) = (ROOT / "dist").glob(pattern.format(version=version, machine=platform.machine()))
    return path
