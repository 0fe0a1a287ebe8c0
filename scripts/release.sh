#!/usr/bin/env bash
# Builds every package of this version for x86-64 and aarch64. Leaves them in dist/, with their
# checksums in dist/SHA256SUMS. Needs x86-64 Debian 12, and what package.sh and wheel.sh need.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(<VERSION)
for machine in x86_64 aarch64; do
  scripts/package.sh $machine
  scripts/wheel.sh $machine
done
cd dist
sha256sum npud[-_]"$version"[-_]* npushim-"$version"[-.]* | tee SHA256SUMS
