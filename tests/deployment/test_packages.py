"""cmake --install, the tarball, the wheel and the sdist, each used away from the checkout."""

import shutil
import subprocess
from pathlib import Path

import pytest

import namespaces
from harness import ROOT
from main_job import capture_steps_10_and_11
from packages import debian_programs, debian_root, other_python, release_file

OLDEST, NEWEST = "3.8", "3.15"
WHEEL = "npushim-{version}-cp38-abi3-manylinux2014_{machine}.*.whl"


def run(*words, **options):
    result = subprocess.run([*map(str, words)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def installed(bare_site):
    run("cmake", "--install", ROOT / "build", "--prefix", bare_site.folder / "usr")
    bare_site.bin = bare_site.folder / "usr" / "bin"
    return bare_site.folder / "usr"


def test_cmake_install(bare_site, installed):
    bare_site.start_daemon(f"--flagfile={installed}/share/npud/npud.conf")
    capture_steps_10_and_11(bare_site, bare_site.start_job())


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("npuctl npu", "nputrace npu-monitor"),
        ("npuctl --port 1 certs i", "init issue inspect"),
        ("npuctl nputrace --id status --start-", "--start-step --start-roundup"),
        ("npuctl nputrace --log-file s", ""),
        ("npud --max-p", "--max-processes"),
    ],
)
def test_bash_completion(installed, typed, offered):
    program = typed.split()[0]
    script = f""". {installed}/share/bash-completion/completions/{program}
        COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}; _{program}; echo ${{COMPREPLY[*]}}"""
    assert run("bash", "-c", script).strip() == offered


@pytest.mark.full
def test_man_pages_and_zsh_completion(installed, root):
    debian_programs(["man", "zsh"], ["man-db", "zsh"]) or pytest.skip("needs man and zsh")
    for page, flag in (("man1/npuctl.1.gz", "--start-step"), ("man8/npud.8.gz", "--output-root")):
        shown = subprocess.run(
            ["man", "--warnings", "-l", installed / "share/man" / page],
            capture_output=True,
            text=True,
        )
        assert flag in shown.stdout and shown.stderr == ""
    script = f"""_describe() {{ print -l -- ${{(P)2}}; }}
        words=(npuctl certs issue --); CURRENT=4; PREFIX=--
        () {{ . {installed}/share/zsh/vendor-completions/_npuctl; }}"""
    assert "--user:Create a client certificate" in run("zsh", "-fc", script)


@pytest.mark.full
def test_the_tarball_runs_on_an_older_system(bare_site, root):
    system = debian_root("bullseye") or pytest.skip("needs mmdebstrap")
    site = namespaces.isolate(bare_site)
    old = site.folder / "old"
    tarball = release_file("package.sh", "npud-{version}-linux-{machine}.tar.gz")
    namespaces.run(
        site,
        f"""mkdir old; mount --bind {system} {old}; mount --bind /proc {old}/proc
        mount --bind /dev {old}/dev; mount -t tmpfs x {old}/tmp; mount -t tmpfs x {old}/usr/local
        mkdir -p {old}{site.folder}; mount --bind {site.folder} {old}{site.folder}
        tar -C {old}/usr/local --strip-components=1 -xf {tarball}""",
    )
    site.bin = site.folder / "bin"
    site.bin.mkdir()
    for name in ("npud", "npuctl"):
        inside = f'chroot {old} env -C {site.folder} /usr/local/bin/{name} "$@"'
        (site.bin / name).write_text(f"#!/bin/sh\nexec {inside}\n")
        (site.bin / name).chmod(0o755)
    assert "glibc 2.31" in site.ctl("run", "--", "getconf", "GNU_LIBC_VERSION", code=None).stdout

    site.ctl("certs", "init", "--dir", "certs")
    port = site.start_tcp_daemon("certs", "--state-dir", "state")
    assert Path(f"/proc/{site.daemon.pid}/comm").read_text() == "npud\n"
    capture_steps_10_and_11(site, site.start_job(), "--certs-dir", "certs", "--port", port)
    site.ctl("analyze", "advisor", "all", "-d", "profiling_result")


def install_use_and_remove(site, version, pip_words, wrapper=()):
    base = other_python(version) or pytest.skip("needs conda-forge's Python")
    python = site.folder / "env" / "bin" / "python"
    run(base, "-m", "venv", "--system-site-packages", site.folder / "env")
    before = set(site.folder.glob("env/**/*"))
    run(*wrapper, python, "-m", "pip", "install", *pip_words)
    job = site.start_job(python=python)
    assert job.evaluate("sys.modules['npushim'].__file__").startswith(str(site.folder))
    capture_steps_10_and_11(site, job)
    job.finish()
    run(python, "-m", "pip", "uninstall", "-y", "npushim")
    assert set(site.folder.glob("env/**/*")) == before


@pytest.mark.full
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_the_wheel(site, version):
    install_use_and_remove(site, version, ["--no-index", release_file("wheel.sh", WHEEL)])


@pytest.mark.full
@pytest.mark.parametrize(
    ("source", "version"), [("git", OLDEST), ("git", NEWEST), ("sdist", NEWEST)]
)
def test_building_the_shim_needs_no_grpc(site, root, source, version):
    what = release_file("wheel.sh", "npushim-{version}.tar.gz")
    if source == "git":
        copy = site.folder / "source"
        for name in run("git", "-C", ROOT, "ls-files").splitlines():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
        commit = "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t"
        run("sh", "-c", commit, cwd=copy)
        what = f"git+file://{copy}"
    hidden = "/usr/include/{grpc,grpcpp,google,absl,openssl} /usr/lib/*-gnu/{cmake,pkgconfig}"
    hide = f'for each in {hidden}; do mount -t tmpfs x $each; done; exec "$@"'
    install_use_and_remove(site, version, [what], ["unshare", "-m", "bash", "-ec", hide, "-"])
