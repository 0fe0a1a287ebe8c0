"""Captures two steps of a tiny job, and prints how that went for `npuctl doctor --self-test`."""

from __future__ import annotations

import importlib
import importlib.util
import json
import tempfile
from typing import Callable

import npushim

_STEPS = 2


def _torch_work() -> tuple[str, Callable[[], object]]:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if importlib.util.find_spec("torch_npu"):
        importlib.import_module("torch_npu")
        device = "npu" if torch.npu.is_available() else device
    matrix = torch.ones(64, 64, device=device)
    return device, lambda: (matrix @ matrix).sum().item()


def _mindspore_work() -> tuple[str, Callable[[], object]]:
    import mindspore

    matrix = mindspore.ops.ones((64, 64))
    return mindspore.get_context("device_target").lower(), lambda: (matrix @ matrix).asnumpy()


def main() -> None:
    device, work = _torch_work() if importlib.util.find_spec("torch") else _mindspore_work()
    work()
    with tempfile.TemporaryDirectory(prefix="npushim-self-test-") as folder:
        parses = device in ("npu", "ascend")
        with npushim.profile(iterations=_STEPS, log_file=folder, analyse=parses) as capture:
            for _ in range(_STEPS):
                work()
                npushim.step()
    result = capture.result
    passed = result is not None and (result.state, result.steps_captured) == ("done", _STEPS)
    detail = f"captured and checked {_STEPS} steps on the {device}"
    if not passed:
        detail = f"on the {device}: {result or 'the shim is off'}"
    print(json.dumps({"passed": passed, "detail": detail}))


if __name__ == "__main__":
    main()
