"""The HTML reports, in a real browser."""

import html
import json
import os
import re
import subprocess

import pytest

import profiles
from packages import debian_programs
from profiles import HOSTILE

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("root")]

# The report allows no script, so this one looks at it from a page around it.
VIEWER = """<iframe src="{}" width="1200" height="800" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  const spills = node => {{
    const box = node.getBoundingClientRect(), frame = node.ownerSVGElement.getBoundingClientRect();
    return box.left < frame.left - 1 || box.right > frame.right + 1 || box.bottom > frame.bottom + 1;
  }};
  document.body.textContent = JSON.stringify({{
    shapes: Object.fromEntries(all('svg').map(svg => [svg.id, svg.querySelectorAll('rect').length])),
    slow: all('.slow').map(mark => mark.textContent),
    spilled: all('svg rect, svg text').filter(spills).length,
    size: [page.documentElement.scrollWidth, page.documentElement.scrollHeight],
    loaded: this.contentWindow.performance.getEntriesByType('resource').length + all('script').length,
    cells: all('td').map(cell => cell.textContent),
  }});"></iframe>"""


def view(site, path):
    if not debian_programs(["chromium"], ["chromium"]):
        pytest.skip("chromium cannot be installed")
    (site.folder / "viewer.html").write_text(
        VIEWER.format(os.path.relpath(site.folder / path, site.folder))
    )
    flags = [
        "--headless",
        "--no-sandbox",
        "--allow-file-access-from-files",
        f"--user-data-dir={site.folder}/browser",
    ]
    command = [
        "unshare",
        "-n",
        "chromium",
        *flags,
        "--dump-dom",
        f"file://{site.folder}/viewer.html",
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    page = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (
        page["spilled"] == page["loaded"] == 0
        and page["size"][0] <= 1200
        and page["size"][1] < 3500
    )
    return page


@pytest.mark.parametrize(("count", "cells"), [(4, 4), (1024, 128)])
def test_the_cluster_page_shows_every_rank_and_link(bare_site, count, cells):
    folder = profiles.write_cluster(bare_site.folder / "in", count, slow=[1], slow_link=(0, 1))
    page = view(bare_site, bare_site.json("analyze", "cluster", folder)["files"][-1])
    heat_cells = 3 * (min(count, 128) + 1)
    # With their legends.
    assert page["shapes"] == {"steps": 3 * cells + 3, "links": cells + 4, "heat-map": heat_cells}
    assert page["slow"] == ["Rank 1 is slow"]


def test_the_cluster_page_shows_the_worst_step(bare_site):
    for rank, late in enumerate((0, 0, 400)):
        events = profiles.gpu_step(1, 0, 500 + late, 490 - late)
        profiles.write_kineto(bare_site.folder / f"{rank}.json", events, rank)
    page = view(bare_site, bare_site.json("analyze", "cluster", ".")["files"][-1])
    assert page["shapes"]["worst-step"] == 3 * 3


def test_the_comparison_page_shows_names_as_text(bare_site):
    names = [*HOSTILE[:2], "a::" + "W" * 300]
    for side, length in (("a.json", 100), ("b.json", 300)):
        events = [
            e
            for n, name in enumerate(names)
            for e in profiles.gpu_step(n, 1000 * n, length, 9, name)
        ]
        profiles.write_kineto(bare_site.folder / side, events)
    page = view(
        bare_site,
        bare_site.json("analyze", "compare", "-d", "b.json", "-bp", "a.json")["files"][-1],
    )
    assert page["shapes"] == {"differences": 3} and set(names) <= set(page["cells"])
