"""Compiles each source on its own, because the unity build hides a missing include.

Most of that time would go into the libraries' headers, so the common sets of those are precompiled.
A source gets such a set only if it includes all of it anyway, so the set hides nothing. A source
that has passed with the same inputs is skipped.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSED = ROOT / ".cache" / "compile_alone"
INCLUDE = re.compile(r'^#include [<"](.+?)[>"]', re.MULTILINE)
LARGE_LIBRARIES = (
    "statusor",
    "flat_hash_map",
    "nlohmann",
    "npud.pb",
    "spdlog",
    "gmock",
    "<vector>",
)
MIN_SOURCES_TO_SHARE = 4


def sources_and_flags() -> tuple[list[Path], list[str]]:
    """The sources that follow another in a batch, and the folders and macros of all targets."""
    sources: set[Path] = set()
    flags: dict[str, None] = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        if unit.parent.name == "Unity":
            # The build itself compiles the first one with nothing before it.
            sources.update(map(Path, INCLUDE.findall(unit.read_text())[1:]))
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        flags.update({word: None for word in words if word.startswith(("-D", "-I", "-isystem"))})
    return sorted(sources), ["-std=c++20", "-w", *flags]


@functools.lru_cache(maxsize=None)
def includes_of(path: Path) -> frozenset[str]:
    """What the file includes, itself or through the project's headers."""
    direct = frozenset(INCLUDE.findall(path.read_text()))
    return direct.union(*(includes_of(ROOT / name) for name in direct if (ROOT / name).is_file()))


def library_headers(source: Path) -> frozenset[str]:
    return frozenset(name for name in includes_of(source) if not (ROOT / name).is_file())


def stamp_of(source: Path, flags: list[str]) -> Path:
    digest = hashlib.sha256(" ".join(flags).encode())
    headers = sorted(ROOT / name for name in includes_of(source) - library_headers(source))
    for path in (source, *headers, *sorted(ROOT.glob("proto/**/*.proto"))):
        digest.update(path.read_bytes())
    return PASSED / digest.hexdigest()


def common_sets(sources: list[Path]) -> set[frozenset[str]]:
    """For each group of sources that use the same large libraries, the headers that all include."""
    groups = defaultdict(list)
    for headers in map(library_headers, sources):
        names = " ".join(f"<{name}>" for name in headers)
        groups[tuple(library in names for library in LARGE_LIBRARIES)].append(headers)
    shared = (group for group in groups.values() if len(group) >= MIN_SOURCES_TO_SHARE)
    return {frozenset.intersection(*group) for group in shared}


def precompile(headers: frozenset[str], folder: str, flags: list[str]) -> Path:
    """If a header is not found, the file is left out, and the sources that want it say so."""
    path = Path(folder, f"{hash(headers):x}.pch")
    command = ["clang++", *flags, "-fpch-instantiate-templates", "-xc++-header", "-", f"-o{path}"]
    text = "".join(f"#include <{name}>\n" for name in sorted(headers))
    subprocess.run(command, input=text, text=True, capture_output=True, check=False)
    return path


def check(source: Path, precompiled: dict[frozenset[str], Path], flags: list[str]) -> bool:
    stamp = stamp_of(source, flags)
    own = library_headers(source)
    usable = [path for headers, path in precompiled.items() if headers <= own and path.exists()]
    command = ["clang++", *flags, "-fsyntax-only", str(source)]
    if usable:
        command += ["-include-pch", str(max(usable, key=os.path.getsize))]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"{source} does not compile on its own:\n{result.stderr}", flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    sources, flags = sources_and_flags()
    changed = [source for source in sources if not stamp_of(source, flags).exists()]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        sets = common_sets(changed)
        precompiled = dict(zip(sets, pool.map(lambda s: precompile(s, folder, flags), sets)))
        failed = list(pool.map(lambda s: check(s, precompiled, flags), changed)).count(False)
    print(f"clang++: {len(sources) - failed} of {len(sources)} sources compile on their own")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
