"""Runs clang-tidy on the product, and with --full on the tests too.

What has passed with the same inputs is skipped.
"""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSED = ROOT / ".cache" / "tidy"


def inputs_of_sources() -> dict[Path, list[Path]]:
    """Each source with the project's headers that it includes, as the last build saw them."""
    listing = subprocess.check_output(["ninja", "-C", str(BUILD), "-t", "deps"], text=True)
    inputs = {}
    for block in filter(str.strip, listing.split("\n\n")):
        paths = [Path(os.path.normpath(BUILD / line.strip())) for line in block.splitlines()[1:]]
        inputs[paths[0]] = [path for path in paths if ROOT in path.parents]
    return inputs


def is_test(source: Path) -> bool:
    """By the unity file's place: build/<folder>/CMakeFiles/<target>.dir/Unity/."""
    return BUILD / "tests" in source.parents or source.parents[1].name.endswith("_test.dir")


def check(source: Path, command: str, inputs: list[Path]) -> bool:
    digest = hashlib.sha256(command.encode())
    for path in (ROOT / ".clang-tidy", *inputs):
        digest.update(path.read_bytes())
    stamp = PASSED / digest.hexdigest()
    if stamp.exists():
        return True
    result = subprocess.run(
        ["clang-tidy", "--quiet", "-p", str(BUILD), str(source)],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    inputs = inputs_of_sources()
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in entries}
    sources = [source for source in commands if BUILD / "generated" not in source.parents]
    if "--full" not in sys.argv:
        sources = [source for source in sources if not is_test(source)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda s: check(s, commands[s], inputs[s]), sources))
    print(f"clang-tidy: {sum(results)} of {len(results)} translation units are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
