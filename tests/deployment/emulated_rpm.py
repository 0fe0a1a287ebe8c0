"""The aarch64 RPM, under qemu-user. scripts/cross.sh runs this, after it has built the package."""

import subprocess

from harness import ROOT
from main_job import capture_steps_10_and_11
from rpms import build_base_system

VERSION = (ROOT / "VERSION").read_text().strip()


def test_install_upgrade_run_and_remove(bare_site, root):
    site, system = bare_site, bare_site.folder / "system"

    def rpm(*words):
        return subprocess.check_output(["rpm", "--root", system, *words], text=True)

    tarball = ROOT / f"dist/npud-{VERSION}-linux-aarch64.tar.gz"
    build = [ROOT / "packaging/rpm/build.sh", tarball, "0.0.1", "aarch64", site.folder]
    subprocess.run(build, check=True)
    # The folder has no shell for the scripts, which are the same as in the x86-64 package.
    foreign = ["--ignorearch", "--noscripts"]
    rpm("-i", *foreign, build_base_system(site.folder), site.folder / "npud-0.0.1-1.aarch64.rpm")
    rpm("-U", *foreign, ROOT / f"dist/npud-{VERSION}-1.aarch64.rpm")
    assert rpm("-q", "npud").split() == [f"npud-{VERSION}-1.aarch64"]

    private = system / "usr/lib/npud"
    site.bin = site.folder / "bin"
    site.bin.mkdir()
    for name in ("npud", "npuctl"):
        loader = f"qemu-aarch64 {private}/loader/{name} --library-path {private}"
        (site.bin / name).write_text(f'#!/bin/sh\nexec {loader} {private}/{name} "$@"\n')
        (site.bin / name).chmod(0o755)
    site.ctl("certs", "init", "--dir", "certs")
    port = site.start_tcp_daemon("certs", f"--flagfile={system}/etc/npud/npud.conf")
    capture_steps_10_and_11(site, site.start_job(), "--certs-dir", "certs", "--port", port)

    rpm("-e", "--noscripts", "npud")
    assert not list(system.glob("**/*npu[dc]*"))
