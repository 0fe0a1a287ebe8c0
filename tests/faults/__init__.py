"""The fault benchmark of `npuctl why`. kinds.py lists the faults, and run.py runs them."""
