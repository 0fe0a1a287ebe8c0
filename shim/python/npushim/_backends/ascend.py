"""The settings that the Ascend profilers of PyTorch and MindSpore have in common."""

from __future__ import annotations

import os
from typing import Any, Iterable, Mapping

from npushim._backends.ascend_output import is_on_path
from npushim._backends.base import CaptureError
from npushim._request import Request, flag

# CANN does not take a path with one of these, and then writes into the folder that it had before.
REFUSED_IN_PATHS = "\"'\\%<>|&$;`\b\t\n\v\f\r\x7f"


def msprof_obstacle(variables: Iterable[str]) -> str | None:
    for name in variables:
        if os.environ.get(name):
            return (
                f"{name} is set, so msprof controls profiling; start the job without that variable"
            )
    return None


def worker_name(request: Request) -> str | None:
    """None leaves the vendor's own name, host and pid, unless a container's pid makes it clash."""
    return None if request.pid == os.getpid() else f"{request.host}-{request.pid}"


def aic_metrics(request: Request) -> str:
    has_metrics = request.text("profiler_level") in ("Level1", "Level2")
    return request.text("aic_metrics") or ("PipeUtilization" if has_metrics else "AiCoreNone")


def plain_settings(request: Request) -> dict[str, Any]:
    """The options that both vendors take as plain values, by option name."""
    switches = ("l2_cache", "op_attr", "msprof_tx", "sys_io", "sys_interconnection")
    return {
        **{name: request.switch(name) for name in switches},
        **{name: request.items(name) for name in ("mstx_domain_include", "mstx_domain_exclude")},
        "data_simplification": request.switch("data_simplification"),
    }


def schedule(api: Any, request: Request) -> Any:
    """Only recorded in profiler_info.json, where analysis tools read it."""
    made = api.schedule(wait=0, warmup=1, active=request.iterations or 1, repeat=1)
    made.warmup = request.warmup  # Set afterwards, since 0 prints a warning.
    return made


def member(enumeration: Any, name: str, option: str) -> Any:
    """The vendors' values are spelled differently from their names, and a wrong one is ignored."""
    if not hasattr(enumeration, name):
        raise CaptureError(f"this version of the profiler has no {flag(option)} {name}")
    return getattr(enumeration, name)


def reset_warnings(asked: Mapping[str, Any], effective: Mapping[str, Any]) -> list[str]:
    """One warning for each option that the vendor changed. Both are keyed by option name."""
    causes = {
        "aic_metrics": "AI Core metrics need Level1 or Level2, and those levels always collect some metrics",
        "profiler_level": "Level_none needs --msprof-tx",
        "msprof_tx": "Level_none records nothing else",
        "op_attr": "it needs --export-type Db",
        "mstx_domain_include": "it needs --msprof-tx",
        "mstx_domain_exclude": "it needs --msprof-tx, and --mstx-domain-include overrides it",
        "record_shapes": "it needs --activities CPU",
    }
    return [
        f"the profiler changed {flag(option)} from {_show(value)} to {_show(effective[option])}"
        + (f": {causes[option]}" if option in causes else "")
        for option, value in asked.items()
        if option in effective and _show(effective[option]) != _show(value)
    ]


def inert_warnings(request: Request, device_options: Iterable[str], on_npu: bool) -> list[str]:
    """Warnings for options that are accepted and then have no effect."""
    unused = [flag(option) for option in device_options if request.has(option) and not on_npu]
    warnings = [f"{', '.join(unused)}: no effect without the NPU activity"] if unused else []
    tools = {"disk": ["iotop"], "osrt": ["perf", "ltrace"]}
    for kind in request.items("host_sys") if on_npu else ():
        missing = [tool for tool in tools.get(kind, ()) if not is_on_path(tool)]
        if missing:
            warnings.append(f"--host-sys {kind} needs {' and '.join(missing)} on the job's PATH")
    return warnings


class Borrowed:
    """The vendors keep their settings in process-wide objects, which the job's profiler shares."""

    def __init__(self, *owners: Any) -> None:
        self._owners = owners
        self._before = [dict(vars(owner)) for owner in owners]
        self._ours = self._before

    def note_our_settings(self) -> None:
        self._ours = [dict(vars(owner)) for owner in self._owners]

    def give_back(self) -> None:
        """Restores each setting, unless the job has changed it since we did."""
        for owner, before, ours in zip(self._owners, self._before, self._ours):
            for name, value in before.items():
                if vars(owner).get(name) is ours.get(name):
                    vars(owner)[name] = value


def _show(value: Any) -> str:
    if isinstance(value, (list, tuple, set)):
        return ",".join(sorted({_show(item) for item in value})) or "nothing"
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(getattr(value, "name", value))
