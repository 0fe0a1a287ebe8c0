#!/usr/bin/env bash
# Runs each libFuzzer target for SECONDS (60), under the address and undefined-behaviour sanitizers.
# Needs setup.sh --dev, clang and its runtime (Debian: clang, libclang-rt-dev).
set -euo pipefail
cd "$(dirname "$0")/.."

cmake -S . -B build-fuzz -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++ -DNPUD_FUZZ=ON \
  -DNPUD_SANITIZE=fuzzer-no-link,address,undefined -DPython_EXECUTABLE="$PWD/.venv/bin/python" >/dev/null
# The system's Protobuf is not instrumented, so its containers carry no annotations.
export ASAN_OPTIONS=detect_container_overflow=0
for name in frame config datagram profile; do
  cmake --build build-fuzz --target ${name}_fuzz >build-fuzz/build.log || { cat build-fuzz/build.log; exit 1; }
  mkdir -p build-fuzz/corpus/$name
  build-fuzz/bin/${name}_fuzz -max_total_time="${1:-60}" -dict=fuzz/words.dict \
    -artifact_prefix=build-fuzz/ build-fuzz/corpus/$name 2>build-fuzz/$name.log ||
    { tail -n 40 build-fuzz/$name.log; exit 1; }
  echo "$name: $(tail -n 1 build-fuzz/$name.log)"
done
