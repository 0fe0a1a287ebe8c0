"""Usage: reference.py BIN OUT [-- EMULATOR...]

Writes the command reference, the man pages and shell completion, all from the programs' own help.
"""

from __future__ import annotations

import gzip
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Iterator, NamedTuple, Sequence


class Option(NamedTuple):
    name: str
    value: str
    description: str


class Page(NamedTuple):
    command: str
    summary: str
    usage: str
    groups: dict[str, list[Option]]
    subcommands: list[Option]
    notes: list[str]
    examples: list[str]

    def flags(self) -> list[Option]:
        return [each for group in self.groups.values() for each in group if each.name[0] == "-"]


def read_pages(program: Sequence[str], words: Sequence[str]) -> Iterator[Page]:
    text = subprocess.check_output([*program, *words[1:], "--help"], text=True)
    # A description goes on the next line if its flag is too long for the column.
    head, *blocks = re.split(r"\n{2,}", re.sub(r"\n {20,}", "  ", text).strip())
    summary, usage = head.split("\nUsage: ")
    page = Page(" ".join(words), summary.rstrip("."), usage, {}, [], [], [])
    for block in blocks:
        title, *lines = block.splitlines()
        if title == "Examples:":
            page.examples.extend(line.strip() for line in lines)
        elif not title.endswith(":"):
            page.notes.append(" ".join(block.split()))
        else:
            for line in lines:
                flag, description = re.split(r" {2,}", line.strip(), maxsplit=1)
                name, _, value = flag.partition(" ")
                option = Option(name.split(",")[-1], value, description)
                if title == "Subcommands:":
                    page.subcommands.append(option)
                else:
                    page.groups.setdefault(title[:-1], []).append(option)
    yield page
    for subcommand in page.subcommands:
        yield from read_pages(program, [*words, subcommand.name])


def sections(pages: Sequence[Page]) -> Iterator[tuple[Page, dict[str, list[Option]], list[str]]]:
    """Each command, the groups to show for it, and a remark for each that was shown before."""
    first_with: dict[tuple[Option, ...], str] = {}
    for page in pages:
        if page.subcommands and " " in page.command:
            continue
        groups, remarks = {}, []
        for title, group in page.groups.items():
            options = [each for each in group if each.name != "--help"]
            first = first_with.setdefault(tuple(options), page.command)
            if first != page.command and len(options) > 2:
                remarks.append(f'"{title}" as in {first}')
            elif options:
                groups[title] = options
        yield page, groups, remarks


def markdown(pages: Sequence[Page]) -> str:
    lines = ["# Command reference", ""]
    lines += [
        "Generated from `--help` by `packaging/reference.py`.",
        "",
    ]
    for page, groups, remarks in sections(pages):
        lines += [f"## {page.command}", "", f"{page.summary}.", ""]
        for title, options in groups.items():
            lines += [f"| {title} | |", "|---|---|"]
            for name, value, description in options:
                cell = re.sub(r"([|<*\[])", r"\\\1", description)
                lines.append(f"| `{f'{name} {value}'.strip()}` | {cell} |")
            lines.append("")
        if remarks:
            lines += [f"Also {'; '.join(remarks)}.", ""]
        for note in page.notes:
            lines += [note.replace("<", "\\<"), ""]
        lines += ["```text", *page.examples, "```", ""]
    return "\n".join(lines)


def roff(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def man_page(pages: Sequence[Page], section: int, other: str) -> str:
    top = pages[0]
    lines = [f".TH {top.command.upper()} {section}", ".ad l", ".nh"]
    lines += [".SH NAME", f"{top.command} \\- {top.summary[0].lower()}{top.summary[1:]}"]
    for page, groups, remarks in sections(pages):
        lines += [f".SH {'SYNOPSIS' if page is top else page.command.upper()}", roff(page.usage)]
        paragraphs = [] if page is top else [f"{page.summary}."]
        paragraphs += [*page.notes, *(f"Also {remark}." for remark in remarks)]
        for paragraph in paragraphs:
            lines += [".PP", roff(paragraph)]
        for title, options in groups.items():
            lines.append(f".SS {title}")
            for name, value, description in options:
                lines += [".TP", f"\\fB{roff(name)}\\fR \\fI{value}\\fR", roff(description)]
        lines.append(".SS Examples")
        for example in page.examples:
            lines += [roff(example), ".br"]
    return "\n".join([*lines, ".SH SEE ALSO", other, ""])


def bash_completion(pages: Sequence[Page]) -> str:
    program = pages[0].command
    cases = []
    for page in pages:
        commands = " ".join(each.name for each in page.subcommands)
        flags = " ".join(each.name for each in page.flags())
        cases.append(f"    '{page.command}') commands='{commands}' flags='{flags}' ;;")
    takes_value = sorted({each.name for page in pages for each in page.flags() if each.value})
    return f"""\
_{program}() {{
  local word previous='' command={program} commands flags current=${{COMP_WORDS[COMP_CWORD]}}
  local takes_value=' {" ".join(takes_value)} = '
  local known='|{"|".join(page.command for page in pages)}|'
  COMPREPLY=()
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    [[ $word == -- ]] && return
    [[ $takes_value != *" $previous "* && $known == *"|$command $word|"* ]] && command+=" $word"
    previous=$word
  done
  [[ $takes_value == *" $previous "* ]] && return
  case $command in
{chr(10).join(cases)}
  esac
  [[ $current == -* ]] && commands=$flags
  COMPREPLY=($(compgen -W "$commands" -- "$current"))
}}
complete -o default -F _{program} {program}
"""


def zsh_completion(pages: Sequence[Page]) -> str:
    def described(options: Sequence[Option]) -> str:
        return " ".join(shlex.quote(f"{name}:{text}") for name, _, text in options)

    cases = [
        f"  '{page.command}') commands=({described(page.subcommands)}) flags=({described(page.flags())}) ;;"
        for page in pages
    ]
    takes_value = sorted({each.name for page in pages for each in page.flags() if each.value})
    return f"""\
#compdef {pages[0].command}
local word previous='' chosen={pages[0].command}
local takes_value=' {" ".join(takes_value)} '
local known='|{"|".join(page.command for page in pages)}|'
local -a commands flags
for word in "${{(@)words[2,CURRENT-1]}}"; do
  [[ $takes_value != *" $previous "* && $known == *"|$chosen $word|"* ]] && chosen+=" $word"
  previous=$word
done
[[ $takes_value == *" $previous "* ]] && {{ _files; return; }}
case $chosen in
{chr(10).join(cases)}
esac
if [[ $PREFIX == -* ]]; then _describe option flags; else _describe command commands || _files; fi
"""


def main() -> None:
    programs, output, emulator = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[4:]
    output.mkdir(parents=True, exist_ok=True)
    everything = []
    for name, section, other in (("npuctl", 1, "npud(8)"), ("npud", 8, "npuctl(1)")):
        pages = list(read_pages([*emulator, str(programs / name)], [name]))
        manual = gzip.compress(man_page(pages, section, other).encode(), mtime=0)
        (output / f"{name}.{section}.gz").write_bytes(manual)
        (output / f"{name}.bash").write_text(bash_completion(pages))
        (output / f"{name}.zsh").write_text(zsh_completion(pages))
        everything += pages
    (output / "commands.md").write_text(markdown(everything))


if __name__ == "__main__":
    main()
