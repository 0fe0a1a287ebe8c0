"""Usage: obedient_shims.py DIR... Stands in for a rank on each daemon, and agrees to everything."""

import selectors
import sys

from shim_wire import connect, decode, encode

selector = selectors.DefaultSelector()
for rank, folder in enumerate(sys.argv[1:]):
    shim = connect(folder, rank)
    selector.register(shim, selectors.EVENT_READ, shim)
print("connected", flush=True)
while True:
    for key, _ in selector.select():
        order = decode(key.data.recv(65536) or sys.exit())
        state = "cancelled" if order["type"] == "cancel" else "armed"
        fields = ["state", state, "held", order.get("hold", 0), "round", order.get("round", 0)]
        key.data.send(encode("report", "capture", order["capture"], *fields))
