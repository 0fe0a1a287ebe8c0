#!/usr/bin/env bash
# Usage: build.sh TARBALL VERSION MACHINE FOLDER
# Makes FOLDER/npud-VERSION-1.MACHINE.rpm from npud's self-contained tarball.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp "$1" "$scratch/npud.tar.gz"
rpmbuild --quiet -bb --target "$3-linux" --define "npud_version $2" --define "_topdir $scratch" \
  --define "_sourcedir $scratch" --define "_dbpath $scratch/db" "$(dirname "$0")/npud.spec"
cp "$scratch/RPMS/$3/npud-$2-1.$3.rpm" "$4"
