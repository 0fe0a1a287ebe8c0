"""Usage: instant_shims.py DIR RANK... Stands in for ranks whose captures are done once they start.

Like a shim, each connects again when its daemon is back, and repeats its reports.
"""

import contextlib
import os
import sys
import threading
import time

from shim_wire import connect, decode, encode

REPEATED = ("capture", "rank_count", "created_unix_ms", "memo")


def serve(folder, rank):
    reports = {}
    world = ["world_size", os.environ["WORLD_SIZE"]] if "WORLD_SIZE" in os.environ else []
    while True:
        with contextlib.suppress(OSError), connect(folder, rank) as shim:
            shim.send(encode("facts", "rank", rank, "target", 1, "scheduler_job", 1, *world))
            unsent = list(reports.values())
            while True:
                for report in unsent:
                    shim.send(encode("report", *(word for pair in report.items() for word in pair)))
                if not (packet := shim.recv(65536)):
                    break
                unsent = [obey(decode(packet), rank, reports)]
        time.sleep(0.01)


def obey(order, rank, reports):
    report = reports.setdefault(
        order["capture"], {key: order[key] for key in REPEATED if key in order}
    )
    if order["type"] == "arm":
        print(f"rank {rank} has {order['capture']}, of {order.get('total_ranks')}\n", end="")
    if order["type"] == "cancel":
        report.update(state="cancelled", held=0)
    elif order.get("hold"):
        report.update(state="armed", held=1)
    else:
        path = os.path.abspath(f"rank{rank}.{order['capture']}.json")
        with open(path, "w") as file:
            file.write("{}")
        report.update(state="done", held=0, path=path, round=order.get("round", 0))
    return report


sys.stdout.reconfigure(line_buffering=True)
for each in sys.argv[2:]:
    threading.Thread(target=serve, args=[sys.argv[1], each]).start()
