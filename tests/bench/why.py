"""How long `npuctl why` takes for 64 ranks."""

from __future__ import annotations

import statistics
from typing import Iterator

from figures import Figure, new_site, npuctl_ms

RANKS = 64
STEPS = 2500  # More than are sent for a rank.
PRELUDE = "import time, npushim\nfrom leash import iterations\nnpushim.init()"
LOOP = """
    layers = [eval("\\n" * line + "lambda call: call()") for line in range(300)]
    def call(path):
        return layers[path[0]](lambda: call(path[1:])) if path else time.sleep(0.021)
    for i in iterations():
        call([0] * 8 + [i % 12, i * 7 % 300])
        npushim.step()
"""


def measure() -> Iterator[Figure]:
    with new_site() as site:
        site.start_daemon()
        world = {"MASTER_ADDR": "node1", "MASTER_PORT": "1", "WORLD_SIZE": str(RANKS)}
        ranks = [
            site.start_job(LOOP, prelude=PRELUDE, listed=0, env={**world, "RANK": str(rank)})
            for rank in range(RANKS)
        ]
        for rank in ranks:
            rank.run_freely()
        ranks[-1].run_until(STEPS)
        ranks[-1].run_freely()
        seconds = statistics.median(npuctl_ms(site, "why") for _ in range(7)) / 1000
        (answer,) = site.json("why")["jobs"]
    if len(answer["ranks"]) != RANKS or answer["missing_ranks"]:
        raise RuntimeError(f"not all ranks were judged: {answer['headline']}")
    yield Figure(f"Whole `npuctl why`, {RANKS} ranks", f"{seconds:.2f} s", "", "1 s", seconds <= 1)
