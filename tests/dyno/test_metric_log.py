"""--metric_log_dir, read back by TensorBoard itself."""

import json
import subprocess

import pytest

from dyno_jobs import start_plugin
from harness import eventually
from namespaces import isolate, run
from packages import python_with

READ = """
import json, sys
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
runs = EventMultiplexer().AddRunsFromDirectory(sys.argv[1]).Reload()
print(json.dumps({
    f"{run} {tag}": [[event.step, event.value] for event in runs.Scalars(run, tag)]
    for run, tags in runs.Runs().items() for tag in tags["scalars"]
}))
"""


@pytest.fixture
def site(bare_site, root):
    return isolate(bare_site)


def start(site):
    """Returns a function that sends records as the plugin does."""
    site.start_daemon("--enable-ipc-monitor", "--metric_log_dir", "metrics")
    plugin = start_plugin(site)

    def send(*records):
        for record in records:
            data = json.dumps({"deviceId": 0, "timestamp": 1, **record}).encode()
            plugin.evaluate(f"poller.send('data', {data!r}, '{site.folder}/dynolog_data.sock')")

    return send


def await_scalars(site, expected):
    command = [python_with("tensorboard", "tensorboard"), "-c", READ, site.folder / "metrics"]
    eventually(lambda: json.loads(subprocess.check_output(command)) == expected, expected)


def test_records_become_scalars_in_msmonitors_layout_across_restarts(site):
    send = start(site)
    send(
        {"kind": "Kernel", "duration": 7},
        {"kind": "Kernel", "duration": 8, "deviceId": 1},
        {"kind": "Kernel", "duration": 0},
        {"kind": "Kernel", "duration": "long"},
        {"kind": "Kernel", "duration": 1, "deviceId": "../x"},
        {"kind": "API", "duration": 3, "deviceId": -1},
        {"kind": "Marker", "duration": 4, "deviceId": 2**32 - 1, "domain": "../训练"},
        {"kind": "Marker", "duration": 5, "deviceId": 2**32 - 1, "domain": "default"},
    )
    expected = {
        "device_0 Kernel": [[0, 7], [1, 0]],
        "device_1 Kernel": [[0, 8]],
        "device_host API": [[0, 3]],
        "device_host Marker/../训练": [[0, 4]],
        "device_host Marker/default": [[1, 5]],
    }
    await_scalars(site, expected)
    assert {path.name for path in site.folder.glob("metrics/*/*")} == {"tfevents.pb"}

    site.daemon.kill()
    with open(site.folder / "metrics/device_1/tfevents.pb", "ab") as file:
        file.write(b"\x20\0\0")  # As a power cut leaves it.
    start(site)({"kind": "Kernel", "duration": 9}, {"kind": "Kernel", "duration": 6, "deviceId": 1})
    expected["device_0 Kernel"].append([2, 9])
    expected["device_1 Kernel"].append([1, 6])
    await_scalars(site, expected)


def test_a_folder_that_cannot_be_written_is_named_and_stops_nothing(site):
    (site.folder / "metrics").touch()
    send = start(site)
    site.daemon.expect("--metric-log-dir: cannot write to metrics")
    send({"kind": "Kernel", "duration": 1})
    site.daemon.expect("is dropping records: cannot write metrics/device_0/tfevents.pb")
    run(site, "rm metrics")
    send({"kind": "Kernel", "duration": 2})
    await_scalars(site, {"device_0 Kernel": [[0, 2]]})
