"""The manual's pages, and the commands in them."""

import re

from harness import ROOT

READMES = ("README.md", "README.zh-CN.md")
PAGES = {
    path.name: path
    for path in (*(ROOT / name for name in READMES), *sorted(ROOT.glob("docs/*.md")))
}


def blocks(page):
    return re.findall(r"^```sh\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def block(page, holding):
    """The one `sh` block that holds this text, as root would run it."""
    (found,) = [each for each in blocks(page) if holding in each]
    return found.replace("sudo ", "")
