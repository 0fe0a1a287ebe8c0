#!/usr/bin/env bash
# Injects faults into real jobs, and checks what `npuctl why` says about them. See --help.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh --dev
PYTHONPATH=tests:tests/helpers exec .venv/bin/python -m faults.run "$@"
