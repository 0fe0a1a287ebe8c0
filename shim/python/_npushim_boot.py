"""Runs at Python's start-up, from npushim.pth, and waits for a framework to be imported.

It imports nothing that Python has not already loaded, so other processes pay almost nothing. That
includes __future__, so the annotations are in quotes.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FRAMEWORKS = ("torch", "mindspore", "ray")
# Before a framework or its OpenMP pins the main thread.
CORES_AT_START = os.sched_getaffinity(0)

_callbacks: "dict[str, list[Callable[[ModuleType], None]]]" = {}


def switch(name: str) -> "bool | None":
    """Reads an environment variable as on or off. None if it is unset or empty."""
    value = os.environ.get(name, "").strip().strip("'\"").lower()
    return value not in ("0", "false", "no", "off", "n", "f") if value else None


def boot() -> None:
    enabled = switch("NPUD_ENABLE")
    implied = switch("MSMONITOR_USE_DAEMON") or os.environ.get("NPUD_CONFIG_DIR")
    if enabled or (enabled is None and (implied or _is_enabled_by_daemon())):
        for name in FRAMEWORKS:
            when_imported(name, _start_shim)


def _is_enabled_by_daemon() -> bool:
    """By 'npud --enable-jobs', if that daemon is one that the shim would obey.

    ipc/runtime_dir.h has the rule.
    """
    chosen, user = os.environ.get("NPUD_RUNTIME_DIR"), os.geteuid()
    fallback = f"/tmp/npud-{user}"
    for path in [chosen] if chosen else ["/run/npud", fallback]:
        try:
            folder, owner = os.stat(path), os.lstat(f"{path}/enable-jobs").st_uid
        except OSError:
            continue
        owns_folder = owner == folder.st_uid and not folder.st_mode & 0o022
        if owner in (0, user) or (owns_folder and (chosen or path != fallback)):
            return True
    return False


def when_imported(name: str, callback: "Callable[[ModuleType], None]") -> None:
    """Calls `callback` once the module has been imported: now, if it already has."""
    module = sys.modules.get(name)
    if module is not None:
        callback(module)
        return
    _callbacks.setdefault(name, []).append(callback)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _start_shim(_framework: "ModuleType") -> None:
    try:
        from npushim._runtime import shim
    except Exception as error:
        # Nothing holds the job's signal handlers yet. Their exceptions do not repeat, as ours do.
        try:
            from npushim._runtime import shim
        except Exception:
            if sys.stderr is not None:
                text = f"npushim: cannot load, so this job cannot be profiled: {error}"
                print(text, file=sys.stderr)
            return
        if not isinstance(error, (ImportError, MemoryError)) and not getattr(error, "errno", None):
            shim.start()
            raise
    shim.start()


class _NotifyingLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        name = module.__name__
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in _callbacks.pop(name, ()):
            callback(sys.modules.get(name, module))


class _Finder:
    def __init__(self) -> None:
        # Other import hooks also ask every finder, this one included.
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in _callbacks or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in sys.meta_path:
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _NotifyingLoader(spec.loader)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._searching.discard(name)


_FINDER = _Finder()
