"""Reads what npuctl analyze reports."""

import zipfile
from xml.etree import ElementTree


def times(rank):
    keys = ("step", "computing_us", "communication_not_overlapped_us", "free_us")
    return [tuple(step[key] for key in keys) for step in rank["steps"]]


def sheets(path):
    """Each sheet's rows, as text. No cell may be a formula."""
    with zipfile.ZipFile(path) as book:
        strings = [
            "".join(item.itertext())
            for item in ElementTree.parse(book.open("xl/sharedStrings.xml")).getroot()
        ]
        found = {}
        for number, sheet in enumerate(
            ElementTree.parse(book.open("xl/workbook.xml")).findall(".//{*}sheet"), 1
        ):
            tree = ElementTree.parse(book.open(f"xl/worksheets/sheet{number}.xml"))
            assert tree.find(".//{*}f") is None
            rows = tree.findall(".//{*}row")
            found[sheet.get("name")] = [
                [strings[int(c[0].text)] if c.get("t") == "s" else c[0].text for c in row]
                for row in rows
            ]
    return found
