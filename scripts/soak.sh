#!/usr/bin/env bash
# Runs the long tests under faults and load. Arguments go to pytest, as in: -k 1024
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh --dev
NPUD_TEST_PATIENCE_S=${NPUD_TEST_PATIENCE_S:-600} exec .venv/bin/python -m pytest -q -s tests/stress/soak.py "$@"
