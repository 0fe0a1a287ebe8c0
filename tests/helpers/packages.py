"""Installs the large or clashing packages that some tests need, each once, under .cache."""

import contextlib
import fcntl
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT

CACHE = ROOT / ".cache"
CONDA = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


@contextlib.contextmanager
def once(name, version=""):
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


def _pip_install(python, *words):
    subprocess.run([python, "-m", "pip", "-q", "install", *words], check=True)


def _conda_create(prefix, *packages):
    command = [CONDA, "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge"]
    subprocess.run([*command, *packages], check=True, capture_output=True)


def _link_shim(prefix):
    installed = Path(importlib.util.find_spec("npushim").origin).parent.parent
    (packages,) = prefix.glob("lib/python3.[0-9][0-9]/site-packages")
    for entry in ("npushim", "npushim.pth", "_npushim_boot.py"):
        (packages / entry).symlink_to(installed / entry)


def python_with(name, *requirements):
    """An interpreter that has this one's packages, npushim among them, and `requirements` on top."""
    python = CACHE / name / "bin" / "python"
    with once(name) as folder:
        if folder:
            subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
            (own,) = folder.glob("lib/python*/site-packages")
            outer = [path for path in sys.path if path.endswith("-packages")]
            (own / "outer.pth").write_text(
                "".join(f"import site; site.addsitedir({p!r})\n" for p in outer)
            )
            _pip_install(python, *requirements)
    return python


def msprof_analyze():
    return python_with("msprof-analyze-26.2", "msprof-analyze==26.2.0").parent / "msprof-analyze"


def python_with_torch_npu(version):
    """An interpreter with PyPI's whole wheel, the PyTorch that it was built for, and npushim.

    None where that PyTorch cannot be installed.
    """
    name, torch = f"torch_npu-{version}", version.partition(".post")[0]
    wheel = ["--no-deps", f"torch-npu=={version}", "pyyaml"]
    if importlib.metadata.version("torch") == torch and not importlib.util.find_spec("nvidia"):
        return python_with(name, *wheel)
    if not CONDA:
        return None
    python = CACHE / name / "env" / "bin" / "python"
    with once(name) as folder:
        if folder and torch == "2.1.0":  # conda-forge's build has another C++ ABI.
            _conda_create(folder / "env", "python=3.11", "pip", "setuptools<70")
            _pip_install(python, f"torch=={torch}", "numpy<2")
        elif folder:
            _conda_create(folder / "env", "python=3.11", "pip", "numpy", f"pytorch-cpu={torch}")
        if folder:
            _pip_install(python, *wheel)
            _link_shim(folder / "env")
    return python


def python_for_serving():
    """An interpreter with vLLM, Ray, a Jupyter kernel and npushim; None without conda.

    vLLM's wheel is built for CUDA, so the requirements that only CUDA needs are left out.
    """
    left_out = (
        "torchaudio",
        "torchcodec",
        "PyNv",
        "flashinfer",
        "apache-tvm",
        "tilelang",
        "nvidia",
    )
    left_out += ("nvtx", "fastsafetensors", "instanttensor", "quack", "tokenspeed", "humming")
    if not CONDA:
        return None
    python = CACHE / "serving" / "env" / "bin" / "python"
    with once("serving") as folder:
        if folder:
            _conda_create(folder / "env", "python=3.12", "pip")
            _pip_install(python, "--no-deps", "vllm==0.35.0")
            (vllm,) = (folder / "env").glob("lib/python3.12/site-packages/vllm-*.dist-info")
            required = importlib.metadata.Distribution.at(vllm).requires
            wanted = [r for r in required if "extra ==" not in r and not r.startswith(left_out)]
            _pip_install(
                python, "--no-warn-conflicts", *wanted, "ray[default]==2.61.0", "ipykernel"
            )
            subprocess.run([python, "-m", "pip", "-q", "uninstall", "-y", "triton"], check=True)
            _link_shim(folder / "env")
    return python


def model_folder(python, name):
    """A model from the Hugging Face hub, downloaded by a Python that has its client."""
    with once(name.replace("/", "--")) as folder:
        if folder:
            source = "import sys, huggingface_hub as hub; hub.snapshot_download(sys.argv[1], "
            source += "local_dir=sys.argv[2], allow_patterns=['*.json', '*.txt', '*.safetensors'])"
            subprocess.run([python, "-c", source, name, folder / "model"], check=True)
    return CACHE / name.replace("/", "--") / "model"


def folder_with(requirement):
    """A folder for PYTHONPATH that has this package alone."""
    name = requirement.replace("==", "-")
    with once(name) as folder:
        if folder:
            _pip_install(sys.executable, "--no-deps", "--target", folder / "path", requirement)
    return str(CACHE / name / "path")


def conda_program(name, package=None):
    """A program from conda-forge, or None where it is absent and nothing can install it."""
    package = package or name
    if shutil.which(name) or not CONDA:
        return shutil.which(name)
    with once(package) as folder:
        if folder:
            _conda_create(folder / "env", package)
    return CACHE / package / "env" / "bin" / name


def bare_python(version):
    """That Python with no packages, or None where nothing can install it."""
    if not CONDA:
        return None
    with once(f"bare-python-{version}") as folder:
        if folder:
            _conda_create(folder / "env", f"python={version}")
    return CACHE / f"bare-python-{version}" / "env" / "bin" / "python"


def other_python(version):
    """That Python with PyTorch and without npushim, or None where nothing can install it."""
    python = CACHE / f"python-{version}" / "env" / "bin" / "python"
    if not CONDA:
        return None
    with once(f"python-{version}") as folder:
        if folder and version == "3.8":
            _conda_create(folder / "env", f"python={version}", "pytorch-cpu", "numpy")
        elif folder:  # conda-forge's PyTorch lags behind the newest Python.
            _conda_create(folder / "env", f"python={version}", "pip")
            _pip_install(python, "torch", "numpy")
    return python


def debian_programs(programs, packages):
    """Whether the programs are there, after installing `packages` if they were not."""
    if not all(map(shutil.which, programs)) and shutil.which("apt-get"):
        with once("apt"):  # Only for its lock, since apt-get does not wait for another.
            subprocess.run(["apt-get", "update", "-qq"], check=True)
            install = ["apt-get", "install", "-qqy", "--no-install-recommends", *packages]
            subprocess.run(["env", "DEBIAN_FRONTEND=noninteractive", *install], check=True)
    return all(map(shutil.which, programs))


def debian_root(release, *packages):
    """A minimal Debian system, or None where it cannot be made."""
    if not debian_programs(["mmdebstrap"], ["mmdebstrap"]):
        return None
    with once(f"debian-{release}", " ".join(packages)) as folder:
        if folder:
            options = ["--quiet", "--variant=apt", *(f"--include={name}" for name in packages)]
            subprocess.run(["mmdebstrap", *options, release, folder / "root"], check=True)
            (folder / "root/etc/hosts").write_text("127.0.0.1 localhost\n")
            (folder / "root/etc/resolv.conf").write_text("")
    return CACHE / f"debian-{release}" / "root"


def release_file(script, pattern, *arguments):
    """What one of the scripts leaves in dist/. It is built anew for each run of the tests."""
    run = os.environ.get("PYTEST_XDIST_TESTRUNUID", str(os.getpid()))
    with once("-".join(["built", script, *arguments]), run) as folder:
        if folder:
            subprocess.run([ROOT / "scripts" / script, *arguments], check=True)
    version = (ROOT / "VERSION").read_text().strip()
    (path,) = (ROOT / "dist").glob(pattern.format(version=version, machine=platform.machine()))
    return path
