"""Starts stand-ins for jobs that poll the daemon as stock PyTorch and msMonitor's plugin do."""

import sys

PRELUDE = "from dyno_wire import *\nfrom leash import may_run"


def start_poller(site, arguments="", **options):
    source = f"poller = Poller({arguments}); poller.poll(); may_run(0)"
    return site.launch([sys.executable, site.write_job(source, PRELUDE)], **options)


def start_plugin(site):
    plugin = start_poller(site, repr(f"{site.folder}/dynolog.sock"))
    plugin.evaluate("poller.register()")
    site.processes(1)
    return plugin
