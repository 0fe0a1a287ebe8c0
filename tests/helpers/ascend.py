"""Jobs on PyPI's whole torch_npu wheel, over the fake CANN of tests/stand_ins/fake_cann."""

import hashlib
import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from harness import ROOT
from packages import CACHE, once, python_with_torch_npu

STAND_INS = ROOT / "tests" / "stand_ins"
LIBRARY = ROOT / "build" / "tests" / "libfake_cann.so"
USUAL, MIDDLE, OLDEST = "2.13.0", "2.9.1", "2.1.0.post8"
VERSIONS = [USUAL, *(pytest.param(v, marks=pytest.mark.full) for v in (MIDDLE, OLDEST))]

PRELUDE = "from torch_job import *\nimport torch_npu"
LOOP = """
    torch.npu.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    model, optimizer = make_model("npu")
    for i in iterations():
        backward(model, i)
        optimizer.step()
"""

_LIBRARY_NAMES = """
    ascendcl ascend_hal ascend_ml acl_op_compiler acl_tdt_channel ge_runner graph hccl msprofiler
    opapi nnopbase ms_tools_ext
"""
# torch_npu looks these up by name, and fails without them.
_LOOKED_UP = """
    aclSetCompileopt aclrtSetDeviceSatMode aclrtSetOpExecuteTimeOut aclrtSetOpWaitTimeout
    aclrtSetStreamFailureMode aclrtSetStreamOverflowSwitch aclrtGetStreamOverflowSwitch
    aclrtSynchronizeStreamWithTimeout aclrtDestroyStreamForce aclrtCtxSetSysParamOpt
    aclrtSetSysParamOpt aclrtGetSysParamOpt aclrtStreamQuery aclCreateTensor aclCreateScalar aclCreateIntArray
    aclCreateTensorList aclCreateScalarList aclCreateBoolArray aclCreateFloatArray
    HcclAllGather HcclAllReduce HcclBroadcast HcclCommDestroy HcclCommInitRootInfo HcclGetRootInfo
"""


def _stubs(wheel_library):
    """C source for the functions that the wheel needs and that have nothing to do."""

    def symbols(path, which):
        return set(subprocess.check_output(["nm", "-Dj", which, path], text=True).split())

    linked = {
        name
        for name in symbols(wheel_library, "--undefined-only")
        if re.match("acl|rt[A-Z]|Hccl|Msprof|_ZNK?2ge", name)
    }
    named = re.findall(rb"(?<=\0)aclnn[A-Z]\w+(?=\0)", wheel_library.read_bytes())
    operators = {name.decode().removesuffix("GetWorkspaceSize") for name in named}
    empty = linked | set(_LOOKED_UP.split()) | {f"{name}GetWorkspaceSize" for name in operators}
    return "int FakeCannLaunch(const char*);\n" + "".join(
        [f"long {name}() {{ return 0; }}\n" for name in empty - symbols(LIBRARY, "--defined-only")]
        + [f'int {name}() {{ return FakeCannLaunch("{name}"); }}\n' for name in operators]
    )


def _cann_home(version, python):
    """An installation of the fake, laid out as CANN is."""
    digest = hashlib.sha256(LIBRARY.read_bytes() + Path(__file__).read_bytes()).hexdigest()
    with once(f"cann-{version}", digest) as home:
        if home:
            for name in ("compiler", "opp", "runtime", "lib64"):
                (home / name).mkdir()
            (home / "ascend_toolkit_install.info").write_text("version=8.5.0\n")
            (home / "tools").symlink_to(STAND_INS / "cann" / "tools")
            (wheel,) = python.parent.parent.glob("lib/python3.??/*/torch_npu/lib/libtorch_npu.so")
            shutil.copy(LIBRARY, home / "lib64")
            link = ["-Llib64", "-lfake_cann", "-Wl,-rpath,$ORIGIN", "-o", "lib64/stubs.so"]
            command = ["cc", "-shared", "-fPIC", "-xc", "-", *link]
            subprocess.run(command, input=_stubs(wheel), text=True, cwd=home, check=True)
            for name in _LIBRARY_NAMES.split():
                (home / "lib64" / f"lib{name}.so").symlink_to("stubs.so")
    return CACHE / f"cann-{version}"


class Stack:
    """One version of torch_npu, and a host's NPUs."""

    def __init__(self, site, version=USUAL):
        self.site, self.version = site, version
        self.python = python_with_torch_npu(version)
        if self.python is None:
            pytest.skip(f"needs conda or micromamba, to install the PyTorch of torch_npu {version}")
        self.home = _cann_home(version, self.python)
        self.state = site.folder / "npus"
        self.state.mkdir(exist_ok=True)
        self.env = {
            "ASCEND_HOME_PATH": str(self.home),
            "ASCEND_OPP_PATH": str(self.home / "opp"),
            "FAKE_CANN_STATE": str(self.state),
            "LD_LIBRARY_PATH": str(self.home / "lib64"),
            "PATH": os.pathsep.join([str(self.home / "tools/profiler/bin"), site.env["PATH"]]),
        }

    def start(self, source=LOOP, env=(), prelude=PRELUDE, **options):
        env = {**self.env, **dict(env)}
        return self.site.start_job(source, prelude=prelude, python=self.python, env=env, **options)

    def take_calls(self, pid):
        """What that process has asked of CANN since this was last called."""
        log = self.state / f"{pid}.calls"
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return [json.loads(line) for line in lines]

    def take_names(self, pid):
        return [call["call"] for call in self.take_calls(pid)]

    def set_fault(self, job, fault):
        job.evaluate(f"os.environ.update(FAKE_CANN_FAULT={fault!r})")


def framework_ranges(folder):
    """(start, end, name) from torch_npu's raw file of records, each with a tag and a length."""
    data, found = Path(folder, "FRAMEWORK", "torch.op_range").read_bytes(), []
    while data:
        length = struct.unpack_from("<HI", data)[1]
        record, data = data[6 : 6 + length], data[6 + length :]
        name = re.search(rb"ProfilerStep#\d+|iteration-\d+", record)
        if name:
            found.append((*struct.unpack_from("<qq", record), name[0].decode()))
    return sorted(found)


def assert_iterations(folder, iterations):
    """The raw data holds exactly these loop iterations, each inside the step of its number."""
    found = framework_ranges(folder)
    expected = [f"{kind}{i}" for i in iterations for kind in ("ProfilerStep#", "iteration-")]
    assert [name for _, _, name in found] == expected
    assert all(mark[1] <= step[1] for step, mark in zip(found[::2], found[1::2]))


def device_tasks(folder):
    """The names of the kernels that the fake device has recorded."""
    files = Path(folder).glob("PROF_*/device_*/data/stars_soc.data.*.slice_0")
    return [line.split()[1] for path in files for line in path.read_text().splitlines()]
