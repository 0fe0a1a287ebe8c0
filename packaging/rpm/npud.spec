# Packs the self-contained tarball, so that one RPM serves every release of openEuler and Kylin.
# build.sh runs this. The files are already stripped, and may be for another architecture.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# Every version of rpm can unpack gzip. A host in FIPS mode refuses MD5 digests, so use SHA-256.
%global _binary_payload w9.gzdio
%global _binary_filedigest_algorithm 8

Name: npud
Version: %{npud_version}
Release: 1
Summary: On-demand profiling for running AI jobs
License: Apache-2.0 AND BSD-2-Clause AND BSD-3-Clause AND MIT AND BSL-1.0 AND LGPL-2.1-or-later AND GPL-3.0-or-later WITH GCC-exception-3.1
Source0: npud.tar.gz
# Its libraries are private. It needs none of the host's, and offers none to other packages.
AutoReqProv: no
Requires(pre): shadow-utils

%description
The daemon npud and its client npuctl capture the same steps on every rank of a
PyTorch or MindSpore job, on Ascend NPUs and elsewhere. They also say why a job
is slow, hung or dead.

%install
mkdir -p %{buildroot}/usr
tar -C %{buildroot}/usr --strip-components=1 --no-same-owner -pxf %{SOURCE0}
install -D -m 644 %{buildroot}/usr/share/npud/npud.conf %{buildroot}/etc/npud/npud.conf
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions

%pre
getent passwd npud >/dev/null ||
  useradd --system --user-group --no-create-home --home-dir /var/lib/npud \
    --shell /usr/sbin/nologin --comment "npud profiling daemon" npud

# In these scripts, $1 is the number of versions that will be installed afterwards.
%post
if [ "$1" = 1 ]; then systemctl --quiet enable npud.service 2>/dev/null || :; fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if [ "$1" = 1 ]; then systemctl start npud.service || :; fi
fi

%preun
if [ "$1" = 0 ]; then
  systemctl --quiet disable npud.service 2>/dev/null || :
  if [ -d /run/systemd/system ]; then systemctl stop npud.service || :; fi
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if [ "$1" != 0 ]; then systemctl try-restart npud.service || :; fi
fi

%files
%defattr(-,root,root,755)
/usr/bin/npud
/usr/bin/npuctl
/usr/lib/npud
/usr/lib/systemd/system/npud.service
/usr/lib/sysusers.d/npud.conf
/usr/share/npud
/usr/share/bash-completion/completions/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man*/*
%license /usr/share/doc/npud
%dir /etc/npud
%config(noreplace) /etc/npud/npud.conf
