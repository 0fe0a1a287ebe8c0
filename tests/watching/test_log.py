"""What npud logs about callers that ask the same thing again and again."""

import pytest

from harness import eventually
from jobs import dyno_wire

REMEMBERED_READS = 1024


def requests_logged(site):
    """Lines keep their order, so a last request shows that the earlier ones have arrived."""
    site.ctl("cancel", "the-end", code=1)
    site.daemon.expect('id: "the-end"')
    lines = site.daemon.output.splitlines()
    return [line.split("request from ")[1] for line in lines if "request from " in line]


def count(lines, request):
    return sum(line.endswith(f": {request}") for line in lines)


def test_repeated_reads_are_logged_once_for_each_caller_and_changes_every_time(bare_site):
    site = bare_site
    port = site.start_tcp_daemon("NO_CERTS")
    for _ in range(3):
        site.ctl("top", "--once")
        site.ctl("top", "--once", "--port", port)
        site.ctl("rules")
        dyno_wire.call(port, {"fn": "getStatus"})
        site.ctl("stacks", "--pids", 1, code=None)
        site.ctl("stacks", "--pids", 2, code=None)
        site.ctl("cancel", "a", code=1)
    lines = requests_logged(site)
    assert count(lines, "GetStatus step_times: true") == 2
    assert "anonymous: GetStatus step_times: true" in lines
    for request in ("ListRules", "dyno getStatus", "GetStacks pids: 1", "GetStacks pids: 2"):
        assert count(lines, request) == 1, request
    assert count(lines, 'CancelCapture id: "a"') == 3


@pytest.mark.full
def test_a_read_that_is_forgotten_has_its_count_logged(site):
    for _ in range(5):
        site.ctl("rules")
    for number in range(REMEMBERED_READS):
        site.ctl("stacks", "--pids", number + 1, code=None)
    site.ctl("rules")
    assert [line.split(": ")[1] for line in requests_logged(site) if "ListRules" in line] == [
        "ListRules",
        "ListRules (4 times since this was last logged)",
        "ListRules",
    ]


def test_a_repeated_read_that_is_refused_is_logged(bare_site):
    site = bare_site
    port = site.start_tcp_daemon("NO_CERTS", "--max-request-rate", 1)
    eventually(lambda: "error" in dyno_wire.call(port, {"fn": "getStatus"}), "a refusal")
    site.daemon.expect("refused anonymous: over --max-request-rate")
