"""Usage: become.py UID. Evaluates what the test sends as that user, with both wires at hand."""

import encodings.idna  # noqa: F401
import os
import socket  # noqa: F401
import sys

import dyno_wire  # noqa: F401
import shim_wire  # noqa: F401
from leash import may_run

kept = []
os.setgroups([])
os.setgid(int(sys.argv[1]))
os.setuid(int(sys.argv[1]))
may_run(0)
