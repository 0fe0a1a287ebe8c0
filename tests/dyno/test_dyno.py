"""dyno's frames to npud, and npuctl to dynolog."""

import json
import re
import socket
import ssl
import struct
import threading

import pytest
from jobs.dyno_wire import call, frame, read_frame, trace_request

import traces
from harness import BIN, SHARED

EXCHANGES = SHARED / "reference" / "dyno-exchanges.jsonl"
NPUTRACE = {"PROFILE_START_STEP": 3, "ACTIVITIES_ITERATIONS": 2, "PROFILE_ACTIVITIES": "CPU,NPU"}
NPUTRACE.update(
    PROFILE_AIC_METRICS="AiCoreNone", PROFILE_HOST_SYS="None", ACTIVITIES_LOG_FILE="out"
)


def is_refusal(reply, reason):
    """In a form that both dyno programs survive."""
    lists = (reply["processesMatched"], reply["activityProfilersTriggered"])
    return (
        lists == ([], []) and reply["commandStatus"] == "ineffective" and reason in reply["error"]
    )


def test_dynos_nputrace_captures_every_rank_despite_its_limit_of_three(bare_site):
    port = bare_site.start_tcp_daemon("NO_CERTS")
    job = bare_site.start_job(ranks=4)
    job.run(1)
    idle = {"status": 1, "current_step": 1, "nputrace": "Idle", "npumonitor": "Uninitialized"}
    assert call(port, {"fn": "getStatus"}) == idle
    reply = call(port, trace_request(**NPUTRACE))
    assert reply["commandStatus"] == "effective"
    assert sorted(reply["activityProfilersTriggered"]) == sorted(job.pids)
    ready = {**idle, "nputrace": "Ready", "start_step": 3, "stop_step": 5}
    assert call(port, {"fn": "getStatus"}) == ready
    busy = call(port, trace_request(**NPUTRACE))
    assert is_refusal(busy, "is armed") and busy["activityProfilersBusy"] == 4
    job.run(4)
    for rank in bare_site.json("wait", reply["capture"])["ranks"]:
        traces.assert_iterations(rank["path"], [3, 4])
    assert is_refusal(call(port, trace_request(**NPUTRACE)), "step 3 has passed")

    keys = {"PROFILE_START_ITERATION": 0, "PROFILE_START_ITERATION_ROUNDUP": 4}
    path = bare_site.folder / "t.json"
    reply = call(port, trace_request(ACTIVITIES_LOG_FILE=path, ACTIVITIES_ITERATIONS=1, **keys))
    assert len(reply["processesMatched"]) == 3
    job.run(4)
    bare_site.ctl("wait")
    for pid in reply["processesMatched"]:
        traces.assert_iterations(bare_site.folder / f"t_{pid}.json", [8])


def test_gputrace_takes_dynos_flags_and_replaces_no_other_file(site):
    job = site.start_job()
    job.run_freely()
    flags = ["--duration-ms", 50, "--iterations", -1, "--with-stacks", "--wait"]
    (rank,) = site.json("gputrace", "--log-file", "g/t.json", *flags)["ranks"]
    assert rank["path"] == f"{site.folder}/g/t_{job.pid}.json"
    assert any(e.get("cat") == "python_function" for e in traces.load(rank["path"])["traceEvents"])
    (site.folder / "model.pt").write_text("weights")
    (rank,) = site.json("gputrace", "--log-file", "model.pt", "--iterations", 1, "--wait")["ranks"]
    assert (site.folder / "model.pt").read_text() == "weights"
    assert len(traces.inside_steps(rank["path"])) == 1


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_frames_under_mutual_tls(bare_site, version):
    bare_site.ctl("certs", "init", "--dir", "certs")
    certs = bare_site.folder / "certs"
    port = bare_site.start_tcp_daemon(certs)
    tls = ssl.create_default_context(cafile=certs / "ca.crt")
    tls.maximum_version = version
    with pytest.raises((OSError, struct.error)):
        call(port, {"fn": "getVersion"}, tls)
    tls.load_cert_chain(certs / "client.crt", certs / "client.key")
    assert call(port, {"fn": "getVersion"}, tls)["daemon"] == "npud"
    assert is_refusal(call(port, {"fn": "getVersion"}), "--certs-dir")


def test_bad_and_slow_clients_get_errors_and_delay_no_one(bare_site):
    port = bare_site.start_tcp_daemon("NO_CERTS")
    stalled = [socket.create_connection(("127.0.0.1", int(port)), 60) for _ in range(3)]
    request = frame('{"fn":"getVersion"}')
    for connection, sent in zip(stalled, (0, 2, 9)):
        connection.sendall(request[:sent])
    for text, reason in [
        ('{"fn":', "invalid JSON"),
        ("[1]", "not an object"),
        ('{"a":1}', '"fn"'),
        ('{"fn":"getStatuz"}', "getStatuz"),
        ('{"a":' * 5000, "nested"),
        (trace_request({"pids": "1"}), '"pids"'),
        (trace_request(**{**NPUTRACE, "PROFILE_PROFILER_LEVEL": "Level9"}), "Level0, Level1"),
        (trace_request(**NPUTRACE), "no job is connected"),
    ]:
        assert is_refusal(call(port, text), reason), text
    for connection, sent in zip(stalled, (0, 2, 9)):
        connection.sendall(request[sent:])
        assert "version" in read_frame(connection)
    with socket.create_connection(("127.0.0.1", int(port)), 60) as connection:
        connection.sendall(struct.pack("i", -1))
        assert "over the limit" in read_frame(connection)


# Where npud's answer to a captured request differs on purpose, and the reason that it gives.
REFUSED_WITH_A_REASON = {
    # The peers close the connection without a word.
    **dict.fromkeys(["invalid_json", "trace_path_with_quote"], "invalid JSON"),
    "unknown_fn": "getStatuz",
    "no_fn": '"fn"',
    "array": "not an object",
    # The peers say only "failed", or nothing.
    **dict.fromkeys(["missing_pids", "pids_wrong_type"], '"pids"'),
    **dict.fromkeys(["trace_wrong_pid", "upstream_cli_gputrace_no_match"], "pid 77"),
    "trace_wrong_job": "that job is not on this host",
    # This job has no plugin, and no accelerator.
    **{
        f"monitor_{name}": "no job with msMonitor's plugin"
        for name in ("start", "stop", "all_options", "while_trace_running")
    },
    "nputrace_all_options": "use --activities CPU",
}


@pytest.mark.skipif(
    not EXCHANGES.exists(), reason="the captured exchanges are not beside the checkout"
)
def test_every_captured_request_is_answered(bare_site):
    """The captures' states are not rebuilt here: the tests above and test_fabric.py do that."""
    port = bare_site.start_tcp_daemon("NO_CERTS")
    job = bare_site.start_job()
    for exchange in map(json.loads, EXCHANGES.read_text().splitlines()):
        name = exchange["name"]
        text = exchange["request"].replace("/data/", f"{bare_site.folder}/")
        reply = call(port, text.replace("[900]", f"[{job.pid}]"))
        peers = json.loads(exchange["response"] or "{}")
        if name in REFUSED_WITH_A_REASON:
            assert is_refusal(reply, REFUSED_WITH_A_REASON[name]), (name, reply)
        elif name.startswith("dcgm"):  # msMonitor does not answer; npud answers as Meta's does.
            assert reply == (peers or {"status": False}), name
        elif "setKinetOnDemandRequest" in text:
            assert reply["processesMatched"] == [job.pid] and set(peers) <= set(reply), (
                name,
                reply,
            )
            bare_site.ctl("cancel")
        else:  # Both peers' keys at once; the window's only while there is one.
            assert set(peers) - {"start_step", "stop_step"} <= set(reply), name


@pytest.mark.parametrize(
    "save", [str.encode, lambda text: text.upper().replace("\n", " \r\n").encode("utf-16")]
)
def test_dynologs_flags_and_flag_file(bare_site, save):
    text = "# Ours.\n--certs_dir=NO_CERTS\n\n-port 0\n--enable_gpu_monitor\n--nouse_ODS\n--dcgm_fields=1,2\n"
    (bare_site.folder / "flags").write_bytes(save(text))
    daemon = bare_site.start_daemon("--flagfile=flags", "--noenable_ipc_monitor", "-use_scuba")
    assert re.findall(r"(\S+) is ignored", daemon.output) == [
        "--enable-gpu-monitor",
        "--dcgm-fields",
        "--use-scuba",
    ]
    assert "version" in call(daemon.expect(r"on 127.0.0.1:(\d+)")[1], {"fn": "getVersion"})
    for content, reason in [
        ("--flagfile=flags", "includes itself"),
        ("port=1", "line 1"),
        ("--prot=1", "--prot"),
    ]:
        (bare_site.folder / "flags").write_text(content)
        refused = bare_site.spawn([BIN / "npud", "--flagfile", "flags"])
        assert refused.wait() == 2 and reason in refused.output


class Dynolog:
    """Answers as Meta's daemon or msMonitor's does: one connection at a time."""

    def __init__(self, is_msmonitor, tls=None):
        self.calls, self.matched = [], [4001, 4002]
        self._is_msmonitor, self._tls = is_msmonitor, tls
        self._server = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        for _ in range(100):
            connection = self._server.accept()[0]
            with self._tls.wrap_socket(connection, True) if self._tls else connection as peer:
                self.calls.append(json.loads(read_frame(peer)))  # HTTP/2's preface would hang it.
                peer.sendall(frame(json.dumps(self._answer(self.calls[-1]["fn"]))))

    def _answer(self, function):
        if function == "getVersion":
            return {"version": "0.3.2" if self._is_msmonitor else "0.6.0"}
        if function == "getStatus":
            states = {"current_step": 5, "npumonitor": "Idle", "nputrace": "Idle"}
            return states if self._is_msmonitor else {"status": 1}
        return {"processesMatched": self.matched, "activityProfilersTriggered": self.matched[:1]}

    def config(self):
        return dict(line.split("=") for line in self.calls[-1]["config"].splitlines())


def test_npuctl_speaks_to_each_host_in_its_own_protocol(bare_site):
    meta, fork = Dynolog(False), Dynolog(True)
    meta.matched = fork.matched = [4001]
    hosts = [
        "--hostname",
        f"127.0.0.1:{bare_site.start_tcp_daemon('NO_CERTS')},{meta.address},{fork.address}",
    ]
    job = bare_site.start_job()
    programs = [daemon["program"] for daemon in bare_site.json("version", *hosts)["daemons"]]
    assert programs == ["npud", "dynolog", "dynolog"]
    assert "nputrace is Idle at step 5" in bare_site.ctl("status", *hosts).stdout
    job.run_freely()
    request = [
        "nputrace",
        *hosts,
        "--iterations",
        2,
        "--record-shapes",
        "--log-file",
        bare_site.folder,
    ]
    ranks = bare_site.json(*request, "--wait", code=3)["ranks"]
    assert [(r["state"], r["unconfirmed"]) for r in ranks] == [("pending", True)] * 2 + [
        ("done", False)
    ]
    assert "cannot confirm the outcome" in ranks[0]["error"]
    assert (
        meta.config().items()
        >= {"ACTIVITIES_ITERATIONS": "2", "PROFILE_REPORT_INPUT_SHAPES": "true"}.items()
    )
    assert (
        fork.config().items()
        >= {"PROFILE_START_STEP": "-1", "PROFILE_RECORD_SHAPES": "true"}.items()
    )

    asked = len(fork.calls)
    assert (
        "does not support --require-all"
        in bare_site.json(*request, "--require-all", code=1)["error"]
    )
    for path in ("lr=0.1", "a\nPROFILE_WITH_STACK=true"):
        bare_site.ctl(
            "nputrace", "--hostname", fork.address, "--iterations", 1, "--log-file", path, code=1
        )
    assert not any("config" in each for each in fork.calls[asked:])
    bare_site.ctl(
        "npu-monitor",
        "--hostname",
        fork.address,
        "--npu-monitor-start",
        "--mspti-activity-kind",
        "kernel",
    )
    assert fork.calls[-1]["config"].startswith("NPU_MONITOR_START=true\n")
    assert fork.config()["MSPTI_ACTIVITY_KIND"] == "Kernel"
    fork.matched = []
    bare_site.ctl("nputrace", "--hostname", fork.address, "--iterations", 1, code=1)


def test_npuctl_reaches_msmonitor_under_tls_and_tells_busy_from_queued(bare_site):
    bare_site.ctl("certs", "init", "--dir", ".")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=bare_site.folder / "ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(bare_site.folder / "server.crt", bare_site.folder / "server.key")
    flags = ["--certs-dir", ".", "--hostname", Dynolog(True, tls).address]
    ranks = bare_site.json("nputrace", *flags, "--iterations", 1, code=3)["ranks"]
    assert [(rank["pid"], rank["state"]) for rank in ranks] == [
        (4001, "pending"),
        (4002, "refused"),
    ]
