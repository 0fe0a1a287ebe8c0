"""For `npuctl doctor`: imports a framework, and prints which of its private names are missing.

Usage: python -m npushim._private torch|torch_npu|mindspore
"""

import importlib
import json
import sys

from npushim._private import NO_CAPTURE, names_in

importlib.import_module(sys.argv[1])
names = names_in(importlib.import_module(f"npushim._private.{sys.argv[1]}"))
missing = [
    {"name": str(name), "without": name.without, "is_needed": name.without == NO_CAPTURE}
    for name in names
    if name.without and name.find() is None
]
print(json.dumps({"missing": missing}))
