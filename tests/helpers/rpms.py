"""What rpm needs on a Debian system, whose own packages it does not know."""

import subprocess

SPEC = """Name: base-system
Version: 1
Release: 1
Summary: Stands in for packages that every openEuler and Kylin has
License: none
BuildArch: noarch
Provides: shadow-utils /bin/sh
%description
%files
"""


def build_base_system(folder):
    """Returns the path of an empty RPM. With it installed, rpm can check dependencies."""
    (folder / "base.spec").write_text(SPEC)
    command = ["rpmbuild", "--quiet", "-bb", "--define", f"_topdir {folder}/rpmbuild"]
    subprocess.run([*command, folder / "base.spec"], check=True)
    return folder / "rpmbuild/RPMS/noarch/base-system-1-1.noarch.rpm"
