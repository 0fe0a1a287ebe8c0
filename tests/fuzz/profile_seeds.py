"""Usage: profile_seeds.py DIR. Writes sound inputs for the profile target to begin from.

Mutation alone would hardly ever arrive at a database, or at tracks that belong together.
"""

from __future__ import annotations

import contextlib
import json
import sqlite3
import sys
from pathlib import Path

PROFILER_DATABASE = """
CREATE TABLE STRING_IDS AS SELECT column1 id, column2 value FROM (VALUES (1, 'ProfilerStep#1'),
  (2, 'aten::mm'), (3, 'MatMul'), (4, 'AI_CORE'), (5, 'hcom_allReduce_1'), (6, 'MEMCPY_ASYNC'));
CREATE TABLE PYTORCH_API(startNs, endNs, name, globalTid, type, inputShapes, connectionId);
INSERT INTO PYTORCH_API VALUES (1, 9000, 1, 7, 50001, NULL, NULL), (2, 90, 2, 7, 50001, 3, 1);
CREATE TABLE CONNECTION_IDS AS SELECT 1 id, 8 connectionId;
CREATE TABLE TASK(startNs, endNs, streamId, connectionId, globalTaskId, taskType);
INSERT INTO TASK VALUES (100, 900, 2, 8, 1, 4), (900, 950, 2, 8, 2, 6);
CREATE TABLE COMPUTE_TASK_INFO AS SELECT 3 name, 3 inputShapes, 3 opType, 4 taskType, 1 globalTaskId;
CREATE TABLE COMMUNICATION_OP AS SELECT 800 startNs, 2000 endNs, 5 opName, 8 connectionId;
CREATE TABLE AICORE_FREQ AS SELECT 1 timestampNs, 1800 freq;
CREATE TABLE OP_MEMORY AS SELECT 5 allocationTime, 512 size;
"""
ANALYSIS_DATABASE = """
CREATE TABLE StepTraceTime AS SELECT 1 step, 5 computing, 2 free;
CREATE TABLE CommAnalyzerBandwidth AS SELECT 'step1' step, 'collective' type, 'a' hccl_op_name,
  1 group_name, 'SDMA' transport_type, 2 transit_size, 1 transit_time, 2 bandwidth,
  0 large_packet_ratio, 2 package_size, 1 count, 1 total_duration;
CREATE TABLE CommAnalyzerMatrix AS SELECT 'step1' step, 'p2p' type, 'a' hccl_op_name, 1 group_name,
  0 src_rank, 0 dst_rank, 'RDMA' transport_type, 2 transit_size, 1 transit_time, 'a' op_name;
"""


def database(script: str, path: Path) -> bytes:
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA page_size = 512;" + script)
    content = path.read_bytes()
    path.unlink()
    return content


def timeline() -> bytes:
    processes = ("Python", "CANN", "HCCL", "Ascend Hardware")
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for pid, name in enumerate(processes)
    ]
    arguments = {"Task Type": "AI_CORE", "transport type": "SDMA", "size(Byte)": 513}
    for pid, name in ((0, "ProfilerStep#1"), (1, "launch"), (2, "Notify_Wait"), (3, "MatMul")):
        events.append({"ph": "X", "name": name, "pid": pid, "ts": pid, "dur": 9, "args": arguments})
    events += [
        {"ph": "X", "cat": "python_function", "name": "nn.Module: A", "pid": 0, "ts": 0, "dur": 2},
        {"ph": "s", "cat": "async_npu", "id": 1, "pid": 0, "ts": 1},
        {"ph": "f", "cat": "async_npu", "id": 1, "pid": 3, "ts": 3},
        {"ph": "C", "ts": 1, "args": {"MHz": 1800}},
        {"ph": "i", "name": "[memory]", "ts": 1, "args": {"Bytes": 8, "Total Allocated": 8}},
    ]
    return json.dumps({"traceEvents": events, "distributedInfo": {"rank": 0}}).encode()


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    # By the file's place in kFiles of profile_fuzz.cc.
    seeds = {
        0: timeline(),
        5: database(ANALYSIS_DATABASE, folder / "draft"),
        7: database(PROFILER_DATABASE, folder / "draft"),
    }
    for choice, content in seeds.items():
        (folder / f"seed{choice}").write_bytes(bytes([choice]) + content)


if __name__ == "__main__":
    main()
