"""Runs vLLM's own server on the CPU. A plugin replaces the kernels that its wheel lacks."""

import http.client
import json
import shutil
import socket

import pytest

from harness import PATIENCE_S, SHARED, eventually
from packages import model_folder

KERNELS = SHARED / "reference" / "vllm_cpu_kernels.py"
# It stalls the scheduler once for each time that the file "stall" appears, and breaks it at "fail".
STALL_PLUGIN = """
import os, time
def register():
    from vllm.v1.core.sched.scheduler import Scheduler
    schedule = Scheduler.schedule
    def ask_quota_service():
        time.sleep(2)
    def schedule_after_asking(self, *args):
        if self.running and os.path.exists("stall"):
            os.remove("stall")
            ask_quota_service()
        if os.path.exists("fail"):
            raise LookupError("no such block")
        return schedule(self, *args)
    Scheduler.schedule = schedule_after_asking
"""
ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
}


class VllmServer:
    def __init__(self, site, python, *flags, env=None):
        if not KERNELS.exists():
            pytest.skip(f"needs {KERNELS.name}, from the shared reference files")
        plugins = site.folder / "plugins"
        (plugins / "plugins-1.dist-info").mkdir(parents=True)
        shutil.copy(KERNELS, plugins)
        (plugins / "stall.py").write_text(STALL_PLUGIN)
        (plugins / "plugins-1.dist-info/METADATA").write_text("Name: plugins\nVersion: 1\n")
        (plugins / "plugins-1.dist-info/entry_points.txt").write_text(
            f"[vllm.general_plugins]\nkernels = {KERNELS.stem}:register\nstall = stall:register\n"
        )
        self._socket = str(site.folder / "vllm.sock")
        command = [python.with_name("vllm"), "serve", model_folder(python, "distilbert/distilgpt2")]
        command += ["--uds", self._socket, "--enforce-eager", "--dtype", "float32"]
        command += [
            "--max-model-len",
            512,
            "--max-num-seqs",
            8,
            "--kv-cache-memory-bytes",
            2 * 10**8,
        ]
        command += ["--compilation-config", '{"custom_ops":["none"]}']
        command += ["--kernel-config", '{"enable_jit_warmup":false}', *flags]
        self.child = site.spawn(
            command, env={**ENVIRONMENT, "PYTHONPATH": str(plugins), **(env or {})}
        )
        for stage in ("EngineCore", "(?i)kv cache", "Application startup complete"):
            self.child.expect(stage)
        eventually(lambda: (site.folder / "vllm.sock").exists())

    def post(self, path, body=None):
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(PATIENCE_S)
            connection.sock.connect(self._socket)
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            reply = connection.getresponse()
            text = reply.read()
        assert reply.status == 200, (text, self.child.output[-3000:])
        return text

    def complete(self, prompt_tokens, new_tokens, seed=0):
        """Prompts with different seeds share no prefix."""
        prompt = [1000 + seed + i for i in range(prompt_tokens)]
        body = {"prompt": prompt, "max_tokens": new_tokens, "temperature": 0, "ignore_eos": True}
        reply = json.loads(self.post("/v1/completions", body))
        assert reply["usage"]["completion_tokens"] == new_tokens
        return reply["choices"][0]["text"]
