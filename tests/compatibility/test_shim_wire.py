"""Today's shim and daemon say to each other what the released ones did."""

import pytest

from harness import eventually
from wire_tap import WireTap

pytestmark = pytest.mark.full

IGNORED_KEYS = {
    # Added since the release, which skips keys that it does not know.
    "hello": {"capability"},
    "facts": {"capability"},
    "welcome": {"capability"},
    "arm": {"memo", "job", "total_ranks"},
    # The last two are the released shim's own notes, which no daemon reads.
    "report": {"memo", "phase", "growing_path"},
}
# These depend on the process, the time or the size of a trace.
VARYING_KEYS = {"instance", "pid", "version", "created_unix_ms", "path", "name", "size_bytes"}
VARYING_KEYS |= {"pause_us", "thread", "frame"}
FINAL_STATES = ("done", "refused", "cancelled", "partial")


def converse(site, version):
    """The messages of a job that is captured, refused, cancelled and asked for its stacks."""
    site.bin = version.bin
    version.start_daemon(site, "--output-root", site.folder)
    runtime_dir = site.folder / "tap"
    env = {"NPUD_RUNTIME_DIR": str(runtime_dir), "RANK": "0", "SLURM_JOB_ID": "7"}
    # The job connects only once it has settled, so that what its hello holds is no race.
    job = version.start_job(site, env=env, listed=0)
    tap = WireTap(site, runtime_dir)
    site.processes(1)
    job.run_until(2)
    eventually(lambda: tap.of_type("facts"), "the job to name its step source")

    # If it is asked for an accelerator too, the released shim warns even on a host that has none.
    cpu = ["--activities", "CPU"]
    nputrace = ["nputrace", *cpu]
    options = ["--record-shapes", "--with-stack", *cpu]
    site.capture(job, "--id", "whole", "--start-step", 3, "--iterations", 2, *options, run=4)
    site.ctl(*nputrace, "--id", "late", "--start-step", 1, "--iterations", 1, code=1)
    site.ctl(*nputrace, "--id", "held", "--start-step", 99, "--iterations", 1, "--require-all")
    site.ctl("cancel", "held")
    site.ctl("stacks")

    site.ctl(*nputrace, "--id", "cut", "--start-step", 7, "--iterations", 50)
    job.run_until(9)
    site.await_rank(lambda rank: rank["state"] == "running")
    job.send("quit")
    job.wait()
    site.processes(0)
    return [meaningful(message) for message in tap.messages]


def meaningful(message):
    """Without the ignored keys, and without empty values, which read the same as absent ones."""
    ignored = IGNORED_KEYS.get(message.type, ())
    fields = [(key, value) for key, value in message.fields if value and key not in ignored]
    return message._replace(fields=fields)


def keys_by_type(messages):
    """A type's name counts as a key, so that a message with no fields is seen too."""
    return {
        (message.sender, message.type, key, message.header, message.has_descriptor)
        for message in messages
        for key in (message.type, *dict(message.fields))
    }


def settled_values(site, messages):
    """Each order and final report. A shim may merge the reports before that one, so they vary."""
    found = {}
    for message in messages:
        fields = dict(message.fields)
        if message.type in ("arm", "release", "cancel") or fields.get("state") in FINAL_STATES:
            found[message.type, fields["capture"]] = sorted(
                (key, "" if key in VARYING_KEYS else value.replace(str(site.folder), ""))
                for key, value in message.fields
            )
    return found


def test_the_same_keys_and_values_cross_the_socket(bare_site, versions):
    keys, values = {}, {}
    for age, version in versions.items():
        site = bare_site.neighbour(age)
        messages = converse(site, version)
        keys[age], values[age] = keys_by_type(messages), settled_values(site, messages)

    assert {(sender, name) for sender, name, *_ in keys["old"]} == {
        *(
            ("shim", name)
            for name in ("hello", "facts", "report", "stacks", "files", "file", "end")
        ),
        *(("daemon", name) for name in ("welcome", "arm", "release", "cancel", "stacks", "taken")),
    }
    # The release skips a type that it does not know.
    assert {each for each in keys["new"] if each[1] != "record"} == keys["old"]
    reports = {
        capture: dict(fields)["state"]
        for (name, capture), fields in values["old"].items()
        if name == "report"
    }
    assert reports == {"whole": "done", "late": "refused", "held": "cancelled", "cut": "partial"}
    assert values["new"] == values["old"]
