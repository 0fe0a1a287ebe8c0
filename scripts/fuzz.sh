#!/usr/bin/env bash
# Usage: scripts/fuzz.sh [SECONDS [TARGET...]]
# Runs each libFuzzer target for SECONDS (600), under the address and undefined-behaviour sanitizers.
# Needs setup.sh --dev, clang and its runtime (Debian: clang, libclang-rt-dev).
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=${1:-600}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(basename -s _fuzz.cc tests/fuzz/*_fuzz.cc)

cmake -S . -B build-fuzz -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++ -DNPUD_FUZZ=ON \
  -DNPUD_SANITIZE=fuzzer-no-link,address,undefined -DPython_EXECUTABLE="$PWD/.venv/bin/python" >/dev/null
cmake --build build-fuzz -j "$(nproc)" --target npud_fuzz >build-fuzz/build.log || { cat build-fuzz/build.log; exit 1; }
# The system's Protobuf is not instrumented, so its containers carry no annotations.
export ASAN_OPTIONS=detect_container_overflow=0
.venv/bin/python tests/fuzz/profile_seeds.py build-fuzz/corpus/profile
for name in "${targets[@]}"; do
  mkdir -p "build-fuzz/corpus/$name"
  NPUD_FUZZ_TARGET=$name build-fuzz/bin/npud_fuzz -max_total_time="$seconds" -timeout=60 -close_fd_mask=3 \
    -dict=tests/fuzz/words.dict -artifact_prefix="build-fuzz/$name-" "build-fuzz/corpus/$name" \
    2>"build-fuzz/$name.log" || { tail -n 40 "build-fuzz/$name.log"; exit 1; }
  echo "$name: $(tail -n 1 "build-fuzz/$name.log")"
done
