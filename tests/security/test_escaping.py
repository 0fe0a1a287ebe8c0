"""Names that a job chooses cannot drive a terminal, or reorder what it shows."""

import json
import sys
import urllib.request

ODD = "\x1b[2J\x7f\x9b\u202e\u2066\u200b\u2028\U000e0041"
SHOWN = r"\x1b[2J\x7f\u009b\u202e\u2066\u200b\u2028\udb40\udc41"
SOURCE = f"""
    import threading
    threading.current_thread().name = {ODD!a}
    exec(compile("for i in iterations(): npushim.step()", {ODD!a}, "exec"))
"""


def assert_escaped(text):
    assert not set(text) & (set(ODD) - set("[2J")), ascii(text)
    return text


def test_every_output_escapes_a_jobs_names(bare_site):
    site = bare_site
    site.start_daemon("--metrics-port", 0, "--verbose")
    prelude = "import npushim\nfrom leash import iterations\nnpushim.init()"
    env = {"MASTER_ADDR": f"训{ODD}", "MASTER_PORT": "1", "RANK": "0", "WORLD_SIZE": "1"}
    site.start_job(SOURCE, prelude=prelude, env=env).run(2)

    assert assert_escaped(site.ctl("stacks").stdout).count(SHOWN) == 3
    (group,) = json.loads(assert_escaped(site.ctl("--json", "stacks").stdout))["groups"]
    assert group["threads"][0]["name"] == ODD
    for words in (["status"], ["top", "--once"], ["nputrace", "--iterations", 1], ["captures"]):
        for flags in ([], ["--json"]):
            result = site.ctl(*flags, *words, code=None)
            assert_escaped(result.stdout + result.stderr)
    assert f"训{SHOWN}" in site.ctl("status").stdout
    assert "训" in site.ctl("--json", "status").stdout

    url = site.daemon.expect(r"metrics are at (\S+)")[1]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        assert SHOWN.replace("\\", "\\\\") in assert_escaped(page.read().decode())
    site.daemon.expect("GET /metrics")
    assert_escaped(site.daemon.output)


def test_the_shim_escapes_what_it_writes_to_the_jobs_log(bare_site):
    env = {"NPUD_STEP_FN": ODD, "NPUD_ENABLE": "1"}
    job = bare_site.spawn([sys.executable, "-c", "import npushim; npushim.init()"], env)
    assert job.wait() == 0 and r"\x1b[2J\x7f\x9b\u202e" in assert_escaped(job.output)
