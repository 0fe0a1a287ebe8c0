"""The manual's commands run as they are written, and what it names exists."""

import contextlib
import os
import re
import signal
import sys

import pytest

import manual
import namespaces
from harness import BIN, ROOT, eventually
from packages import conda_program

TRAIN = """
import os, time
from torch_job import *
model, optimizer = make_model()
for i in range(int(os.environ["STEPS"])):
    backward(model, i)
    time.sleep(0.05)
    optimizer.step()
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
"""
# These are the tests themselves, or the demo, which has its own.
RUN_ELSEWHERE = "scripts/"
OTHER_PROGRAMS_FLAGS = "--fix --from-file --full --dev --dynolog --nproc-per-node --purge --now"
OTHER_PROGRAMS_FLAGS += " --install --strip-components --flag --noflag --help --slow-rank --steps"
OTHER_PROGRAMS_FLAGS += " --no-index --find-links --logdir --faulty --healthy --seed --server-only"


def test_the_reference_is_what_the_programs_say():
    generated = ROOT / "build/packaging/reference/commands.md"
    assert manual.PAGES["commands.md"].read_text() == generated.read_text(), f"copy {generated}"


@pytest.mark.parametrize("page", manual.PAGES)
def test_links_flags_and_files_exist(page):
    path = manual.PAGES[page]
    text = path.read_text()
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    known = manual.PAGES["commands.md"].read_text() + OTHER_PROGRAMS_FLAGS
    for flag in re.findall(r"(?<![\w-])--[a-z][\w-]+", text):
        assert flag.lower().replace("_", "-") in known.replace("_", "-"), flag
    tops = "|".join(each.name for each in ROOT.glob("*/") if each.name not in ("build", "dist"))
    for name in re.findall(rf"`((?:{tops})/[\w./]*\.(?:cc|h|py|sh|cmake|proto))\b", text):
        assert (ROOT / name).exists(), name
    for readme in manual.READMES:
        assert page in manual.READMES or f"docs/{page}" in manual.PAGES[readme].read_text()


def test_both_readmes_have_the_same_commands_output_and_figures():
    def without_prose(page):
        text = manual.PAGES[page].read_text()
        blocks = re.findall(r"^```.*?^```", text, re.DOTALL | re.MULTILINE)
        figures = re.findall(r"\d[\d,.]*(?= (?:ns|ms|s|MB)\b)", text)
        return [re.sub(r" +#.*", "", block) for block in blocks], figures

    english, chinese = map(without_prose, manual.READMES)
    assert english == chinese


@pytest.fixture
def desk(bare_site, root):
    """A folder with train.py and train.sh, on a host that is also node01 and node02."""
    site = namespaces.isolate(bare_site)
    (site.folder / "hosts").write_text(
        "127.0.0.1 localhost host\n127.0.0.11 node01\n127.0.0.12 node02\n"
    )
    namespaces.run(site, f"mount --bind {site.folder}/hosts /etc/hosts")
    (site.folder / "train.py").write_text(TRAIN)
    (site.folder / "train.sh").write_text("python train.py\n")
    for name in ("build", ".venv", "examples"):
        (site.folder / name).symlink_to(ROOT / name)
    site.env = {name: value for name, value in site.env.items() if "proxy" not in name.lower()}
    site.env.update(
        PATH=f"{BIN}:{os.path.dirname(sys.executable)}:{site.env['PATH']}",
        PYTHONPATH=str(ROOT / "tests" / "jobs"),
        STEPS="10000",
    )
    return site


def type_in(site, page):
    """Like a person, it waits for what it starts in the background, and ends it."""
    lines = [line for block in manual.blocks(page) for line in block.splitlines()]
    with contextlib.ExitStack() as background:
        for line in lines:
            command = line.split(" #")[0].strip()
            if command.startswith("PATH="):
                shell = site.spawn(["bash", "-c", f"{command}; echo $PATH"])
                site.env["PATH"] = shell.expect(".+")[0]
            elif command.endswith("&"):
                child = site.spawn(["bash", "-c", command.rstrip("&")])
                # Not SIGKILL, after which torchrun's ranks would train on.
                background.callback(child.wait)
                background.callback(child.signal, signal.SIGTERM)
                if command.startswith("npud"):
                    child.expect("is ready")
                else:
                    eventually(lambda: all(each["step"] for each in site.processes(2)))
            elif not command.startswith(RUN_ELSEWHERE):
                child = site.spawn(["bash", "-c", command])
                assert child.wait() == 0, f"{command}\n{child.output}"


@pytest.mark.parametrize(
    "readme", ["README.md", pytest.param("README.zh-CN.md", marks=pytest.mark.full)]
)
def test_on_a_fresh_host(desk, readme):
    desk.env["PATH"] = "/usr/sbin:/usr/bin"
    type_in(desk, readme)
    assert len(list(desk.folder.glob("profiling_result/*.json"))) == 2


def test_certificates(desk):
    type_in(desk, "certificates.md")
    assert (desk.folder / "certs" / "ca.crl").exists()


@pytest.mark.full
def test_without_a_daemon(desk):
    desk.env["STEPS"] = "40"
    type_in(desk, "without-a-daemon.md")
    assert len(list(desk.folder.glob("profiling_result/*.json"))) == 1 + 2 * 3


def test_the_self_test(desk):
    type_in(desk, "backends.md")


@pytest.mark.full
def test_the_first_run(desk):
    type_in(desk, "first-run-on-ascend.md")
    assert len(list(desk.folder.glob("profiling_result/*.json"))) == 2


def test_on_a_cluster(desk):
    grpcurl = conda_program("grpcurl") or pytest.skip("grpcurl comes from conda-forge")
    desk.env["PATH"] += f":{os.path.dirname(grpcurl)}"
    desk.ctl("certs", "init", "--dir", "certs", "--hosts", "node[01-02]")
    for rank, folder in enumerate((desk.runtime_dir, desk.folder / "run2")):
        host = {"NPUD_RUNTIME_DIR": str(folder)}
        desk.start_daemon("--certs-dir", "certs", "--bind", f"node0{rank + 1}", env=host)
        group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
        desk.spawn(["python", "train.py"], {**host, **group, "RANK": str(rank), "NPUD_ENABLE": "1"})
    both = ["--certs-dir", "certs", "--hostname", "node[01-02]"]
    eventually(lambda: all(each["step"] for each in desk.processes(2, *both)))
    pages = ["captures.md", "clusters.md", "analysis.md", "api.md", "troubleshooting.md"]
    for page in (*pages, "slow-job.md", "hung-or-dead-job.md", "watching.md"):
        type_in(desk, page)
    assert (desk.folder / "traces" / "npud_merged.json").exists()


def test_every_block_is_run_by_some_test():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    typed = (ROOT / "tests/commands/test_docs.py").read_text().split("\ndef type_in")[1]
    for page in manual.PAGES:
        marks = re.findall(rf'manual\.block\("{page}", "(.*?)"\)', tests)
        for block in manual.blocks(page):
            is_run = f'"{page}"' in typed or any(mark in block for mark in marks)
            assert is_run or block.startswith(RUN_ELSEWHERE), block
