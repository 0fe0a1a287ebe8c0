#!/usr/bin/env bash
# Usage: scripts/apt_install.sh PACKAGE...
# Installs those of the Debian packages that are missing. It needs root or sudo only then.
set -euo pipefail
if ! command -v dpkg-query >/dev/null; then
  echo "setup: this is not Debian or Ubuntu. Install this system's packages for: $*"
  exit
fi
missing=()
for package; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
    missing+=("$package")
done
((${#missing[@]})) || exit 0
echo "setup: installing with apt-get: ${missing[*]}"
sudo=()
((EUID == 0)) || sudo=(sudo)
if ! "${sudo[@]}" true 2>/dev/null; then
  echo "setup: that needs root, and sudo did not work. Ask an administrator to run:" >&2
  echo "  apt-get install --no-install-recommends ${missing[*]}" >&2
  exit 1
fi
"${sudo[@]}" apt-get update -qq
"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
