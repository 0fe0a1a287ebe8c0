#!/usr/bin/env bash
# Captures 2 steps of a 2-rank training job over mutual TLS, then slows one rank and asks why.
# It leaves only the traces, in DEMO_OUTPUT (default: profiling_result).
set -euo pipefail
output=$(realpath -m "${DEMO_OUTPUT:-profiling_result}")
cd "$(dirname "$0")/.."
scripts/setup.sh
PATH=$PWD/build/bin:$PATH

scratch=$(mktemp -d)
export NPUD_RUNTIME_DIR=$scratch/run
clean_up() {
  # shellcheck disable=SC2046
  kill $(jobs -p) 2>/dev/null || true
  wait
  rm -rf "$scratch"
}
trap clean_up EXIT

show() { printf '\n$ %s\n' "$*"; "$@"; }

# wait_for PID LOG COMMAND...: until the command succeeds, while the process lives.
wait_for() {
  local pid=$1 log=$2 deadline=$((SECONDS + 180))
  shift 2
  until "$@"; do
    if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
      cat "$log" >&2
      exit 1
    fi
    sleep 0.1
  done
}

show npuctl certs init --dir "$scratch/certs"
npud --certs-dir "$scratch/certs" --bind 127.0.0.1 --port 0 >"$scratch/npud.log" 2>&1 &
wait_for $! "$scratch/npud.log" grep -qs 'is ready' "$scratch/npud.log"
printf '\nnpud is %s\n' "$(grep -o 'listening on.*' "$scratch/npud.log")"
remote=(--certs-dir "$scratch/certs" --port "$(grep -oP 'listening on \S+:\K\d+' "$scratch/npud.log")")

echo 'Starting: NPUD_ENABLE=1 torchrun --nproc-per-node 2 examples/train_transformer.py'
port=$(.venv/bin/python -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
NPUD_ENABLE=1 .venv/bin/python -m torch.distributed.run --nproc-per-node 2 \
  --master-addr 127.0.0.1 --master-port "$port" examples/train_transformer.py \
  --slow-rank 1 --slow-after "$scratch/slow" >"$scratch/job.log" 2>&1 &
both_ranks_step() { (($(npuctl status --json | grep -c '"step": [1-9]') == 2)); }
wait_for $! "$scratch/job.log" both_ranks_step

show npuctl "${remote[@]}" status
step=$(npuctl status --json | grep -m 1 -oP '"step": \K\d+')
show npuctl "${remote[@]}" nputrace --start-step $((step + 20)) --iterations 2 \
  --activities CPU --log-file "$output" --wait
printf '\nThe traces are in %s. Open one at https://ui.perfetto.dev.\n' "$output"

printf '\nNow rank 1 starts to sleep in each step.\n'
touch "$scratch/slow"
sleep 4 # After only a few slow steps, it is not yet clear at which step they began.
blames_rank_1() { [[ $(npuctl why) == *'1. Rank 1 cost the job'*report_progress* ]]; }
wait_for $! "$scratch/job.log" blames_rank_1
show npuctl "${remote[@]}" why
