"""Makes and frees frames, code, threads and children while the recorder samples without a pause.

Usage: frame_churn.py SAMPLES. It exits with its threads still running.
"""

import gc
import os
import sys
import threading

import npushim
from npushim import _native, _recorder


def samples_taken():
    return int.from_bytes(os.pread(record, 8, 0), sys.byteorder) // 2


def descend(depth):
    if depth == 0:
        raise LookupError
    return [descend(depth - 1) for _ in range(1)]


def count_down(number):
    if number:
        yield number
        yield from count_down(number - 1)


def churn(turn):
    scope = {}
    source = "\n" * (turn % 50) + f"def 函数{turn}(f):\n    return sum(f({turn % 30}))"
    exec(compile(source, f"made{turn}.py", "exec"), scope)
    scope.pop(f"函数{turn}")(count_down)
    try:
        descend(turn * 7 % 300)
    except LookupError:
        npushim.step()


os.environ["NPUD_RECORD"] = "0"
npushim.init()
_recorder._find_layout()
_native.start_recorder(False)
gc.callbacks.append(_native.time_collection)
(record,) = (
    int(fd)
    for fd in os.listdir("/proc/self/fd")
    if "npushim-record" in os.path.realpath(f"/proc/self/fd/{fd}")
)
for turn in range(10**9):
    if samples_taken() >= int(sys.argv[1]):
        break
    churn(turn)
    if turn % 10 == 0:
        thread = threading.Thread(target=churn, args=(turn,))
        thread.start()
        thread.join()
    if turn % 500 == 0 and not os.environ.get("NO_FORKS"):
        child = os.fork()
        if child == 0:
            gc.collect()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
print(f"survived {samples_taken()} samples", flush=True)
threading.Thread(target=lambda: [sum(count_down(20)) for _ in range(10**9)], daemon=True).start()
