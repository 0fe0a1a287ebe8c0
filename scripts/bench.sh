#!/usr/bin/env bash
# Runs the benchmarks, or those that are named, and prints each figure beside its target.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh --dev
PYTHONPATH=tests/helpers:tests/jobs exec .venv/bin/python tests/bench/run.py "$@"
