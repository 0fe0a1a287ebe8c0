#!/usr/bin/env bash
# Builds for aarch64, and tests that build under qemu-user.
# Needs root, and what package.sh and wheel.sh need.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh --dev
scripts/package.sh aarch64

export NPUD_SYSROOT=$PWD/.cache/sysroot-arm64 CCACHE_BASEDIR=$PWD
build=build-aarch64
cmake -B $build --log-level=WARNING -DNPUD_BUILD_TESTS=ON >/dev/null
cmake --build $build -j "$(nproc)" >$build/build.log || { cat $build/build.log; exit 1; }
ctest --test-dir $build --output-on-failure

# The programs that are tested are the tarball's. The jobs that they profile are this machine's.
mkdir -p $build/emulated
private=$(echo "$PWD"/$build/tarball/*/lib/npud)
for program in npud npuctl; do
  printf '#!/bin/sh\nexec "%s" "%s" --library-path "%s" "%s" "$@"\n' \
    "$(command -v qemu-aarch64)" "$private/loader/$program" "$private" "$private/$program" \
    >$build/emulated/$program
  chmod +x $build/emulated/$program
done
# One test is left out: under qemu-user, posix_spawn cannot say that a program is missing.
NPUD_TEST_BIN=$PWD/$build/emulated .venv/bin/python -m pytest -q -n 2 \
  -k "not an_engine_that_fails" tests/*/test_{main_job,tls,certificates,dyno,analyze,advisor}.py

# The recorder reads an aarch64 Python's frames, from the wheel.
scripts/wheel.sh aarch64
rm -rf $build/wheel && .venv/bin/python -m zipfile -e dist/npushim-"$(<VERSION)"-*aarch64*.whl $build/wheel
NPUD_TEST_WHEEL=$PWD/$build/wheel .venv/bin/python -m pytest -q tests/why/emulated_job.py
.venv/bin/python -m pytest -q tests/deployment/emulated_rpm.py
