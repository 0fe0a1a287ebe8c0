"""npuctl why on real jobs. tests/faults/ has many more faults, as a benchmark."""

import re
import urllib.request

import pytest
from faults.run import make_case, run_case

from harness import eventually
from two_hosts import on_all, start_gloo_ranks, start_two_hosts

PRELUDE = "import time, npushim\nfrom leash import iterations\nnpushim.init()"
STALLING_LOOP = """
    def renew_lease():
        time.sleep(1.5)
    for i in iterations():
        time.sleep(0.01)
        if i == 25:
            renew_lease()
        npushim.step()
"""


def test_a_stall_that_is_over_is_in_the_text_the_page_the_saved_records_and_the_metrics(bare_site):
    site = bare_site
    site.start_daemon("--metrics-port", 0)
    site.start_job(STALLING_LOOP, prelude=PRELUDE).run(40)
    eventually(lambda: site.json("why")["jobs"][0]["state"] == "slow", "the recorder's next sample")
    text = site.ctl("why", "-o", "why.html", "--save", "saved").stdout
    assert re.search(
        r"in Python code, in step 25\..*\n +Where: +renew_lease \(\S+:6\)\n", text, re.S
    )
    page = (site.folder / "why.html").read_text()
    assert 'id="heat-map"' in page and re.search(r'id="flames".*renew_lease', page)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    metrics = (
        opener.open(site.daemon.expect(r"metrics are at (\S+)")[1], timeout=60).read().decode()
    )
    assert float(re.search(r'npud_job_lost_seconds\{.*cause="host_code"\} (\S+)', metrics)[1]) > 1.4
    assert site.json("top")["processes"][0]["longest_s"] >= 1.5
    assert site.json("why", "--last", "1ms")["jobs"][0]["findings"] == []
    site.daemon.kill()
    finding = site.json("why", "--load", "saved")["jobs"][0]["findings"][0]
    assert (finding["cause"], finding["steps"]) == ("host_code", [25])


@pytest.mark.parametrize(
    ("flags", "code", "error"),
    [
        (["--last", "soon"], 2, "--last"),
        (["--last", "0"], 2, "more than 0"),
        (["--load", "nothing"], 1, "cannot read nothing"),
        (["--load", "/etc/passwd"], 1, "was not written by 'npuctl why --save'"),
        (["--load", "saved", "--capture"], 2, "needs a running job"),
        ([], 4, "npud"),
    ],
)
def test_mistakes_get_a_clear_error(bare_site, flags, code, error):
    assert error in bare_site.ctl("why", *flags, code=code).stderr


@pytest.mark.parametrize(
    "kind",
    [
        "past_stall",
        *(
            pytest.param(kind, marks=pytest.mark.full)
            for kind in ("loader_deadlock", "wrong_collective", "sigstop", "killed_peers_exit")
        ),
    ],
)
def test_a_sample_of_the_fault_benchmark(kind):
    outcome = run_case(make_case(kind, 1))
    # On a busy machine a real fault of another kind may cost more, so any place in the list counts.
    (answer,) = outcome.why["jobs"]
    found = [(finding["cause"], finding["ranks"]) for finding in answer["findings"]]
    expected = outcome.case.expected
    assert (expected.causes[0], expected.ranks[0]) in found, answer


@pytest.mark.full
def test_a_hang_on_two_hosts_names_the_collective_and_top_the_rank(bare_site):
    source = """
        import threading
        def lock_cache():
            lock = threading.Lock()
            lock.acquire(), lock.acquire()
        model, optimizer = make_model()
        for i in iterations():
            if i == 8 and os.environ["RANK"] == "2":
                lock_cache()
            torch.distributed.all_reduce(torch.ones(1))
            optimizer.step()
    """
    hosts, cluster = start_two_hosts(bare_site)
    on_all(start_gloo_ranks(hosts, source), lambda job: job.run_freely())
    eventually(lambda: "never entered" in str(bare_site.json(*cluster, "why")), "the hang")
    (finding,) = bare_site.json(*cluster, "why")["jobs"][0]["findings"]
    assert (finding["cause"], finding["ranks"], finding["steps"]) == ("rank_stopped", [2], [8])
    assert finding["where"][0].startswith("lock_cache (")
    assert re.match(r"Ranks 0-1,3 wait in all_reduce \(collective \d+ of", finding["evidence"])
    assert bare_site.json(*cluster, "top")["jobs"][0]["waited_for"] == 2
    # One host alone sees only ranks that wait.
    (partial,) = hosts[0].json("why")["jobs"]
    assert partial["missing_ranks"] == [2, 3] and partial["findings"][0]["cause"] == "unknown"


@pytest.mark.full
def test_capture_adds_its_analysis(site):
    job = site.start_job()
    job.run_freely()
    eventually(lambda: "error" not in site.json("why", "--capture")["jobs"][0]["capture"])
    assert site.json("captures")["captures"][-1]["state"] == "done"
    job.finish()
